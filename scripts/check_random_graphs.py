"""Holds many random graphs to the reference target. Run it from the repository's root:

    python -m scripts.check_random_graphs 0 10000

It prints each failure with its seed and graph, and what was covered. The seeds run in child
processes, so that a crash is one more failure.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from functools import partial

from tests.campaigns import Death, campaign
from tests.random_graphs.comparing import compare

_REPORT_EVERY = 500


def counts_of(seed, target):
    try:
        return compare(seed, target)
    except Exception:
        traceback.print_exc(limit=-4)
        return Counter(failed=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--target", help="by default, any that this CPU runs")
    parser.add_argument("--step", type=int, default=1, help="between seeds; more is more varied")
    arguments = parser.parse_args()
    seeds = range(arguments.first, sys.maxsize, arguments.step)[: arguments.count]
    total, start = Counter(failed=0), time.monotonic()
    results = campaign(partial(counts_of, target=arguments.target), seeds)
    for done, (seed, counts) in enumerate(results, 1):
        if isinstance(counts, Death):
            print(f"seed {seed}: {counts.cause}", file=sys.stderr)
            counts = Counter(failed=1)
        total.update(counts)
        if done % _REPORT_EVERY == 0 or done == len(seeds):
            seconds = time.monotonic() - start
            print(f"{done} seeds in {seconds:.0f} s: {dict(total.most_common())}", flush=True)
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
