"""Holds the zoo's models to their runtimes at small and odd sizes. Run it from the root:

    python -m scripts.check_open_sizes [FILE ...]

Each open size is swept in turn, and then all are made tiny at once.
"""

import argparse
import sys
from itertools import product

from lanewise.bench import peers
from tests.generated.reporting import report
from tests.open_sizes import OPEN, check_at

_BATCHES = (0, 1, 2, 3, 5)
_TINY = (0, 1, 2, 3)


def sweep(file, most):
    usual = OPEN[file][1]
    cases = [dict(zip(usual, sizes, strict=True)) for sizes in product(_TINY, repeat=len(usual))]
    for name, size in usual.items():
        near = (size - 1, size + 1, size // 2, 63, 64, 65, 127, 129, 255, 257)
        values = _BATCHES if name == "batch" else sorted({*range(most + 1), *near})
        cases += [{name: value} for value in values]
    return [(file, sizes) for sizes in cases]


def check(case):
    file, sizes = case
    check_at(file, **sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", default=OPEN, help="by default, all with open sizes")
    parser.add_argument("--most", type=int, default=50, help="every size up to this is tried")
    parser.add_argument("--verbose", action="store_true", help="print tracebacks and refusals")
    options = parser.parse_args()
    peers.forbid_telemetry()
    failures = 0
    for file in options.files:
        print(file, flush=True)
        failures += report(check, sweep(file, options.most), "case", verbose=options.verbose)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
