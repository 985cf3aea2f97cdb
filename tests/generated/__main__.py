"""Holds generated model files to the runtime of their format, and counts how they end.

python -m tests.generated onnx 0 5000 --jobs 2
python -m tests.generated tflite 417 --verbose
"""

import argparse
import importlib
import os
import sys
import traceback
import warnings
from collections import Counter
from functools import partial

from lanewise.bench import peers
from tests.campaigns import Death, campaign
from tests.generated.comparing import RuntimeRefusesError

_AGREED, _REFUSED, _DISAGREED = "agreed", "refused by the runtime", "disagreed"
_REPORT_EVERY = 500


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("format", choices=["onnx", "tflite"])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--jobs", type=int, default=1, help="processes to run the seeds in")
    parser.add_argument("--verbose", action="store_true", help="print tracebacks and refusals")
    options = parser.parse_args()

    peers.forbid_telemetry()
    check = importlib.import_module(f"tests.generated.{options.format}.checking").check
    seeds = range(options.first, options.first + options.count)
    endings = Counter(dict.fromkeys([_AGREED, _REFUSED, _DISAGREED], 0))
    for seed, result in campaign(partial(_ending, check, options.verbose), seeds, options.jobs):
        ending, reason = (_DISAGREED, result.cause) if isinstance(result, Death) else result
        endings[ending] += 1
        if ending == _DISAGREED or (reason and options.verbose):
            print(f"seed {seed} {ending}: {reason}", flush=True)
        if endings.total() % _REPORT_EVERY == 0 and endings.total() < len(seeds):
            print(f"so far: {_totals(endings)}", flush=True)
    seconds = os.times().children_user + os.times().children_system
    print(
        f"{len(seeds)} .{options.format} files in {seconds:.0f} s of CPU time: {_totals(endings)}"
    )
    return endings[_DISAGREED] > 0


def _ending(check, verbose, seed):
    warnings.simplefilter("ignore")
    try:
        check(seed)
    except RuntimeRefusesError as error:
        return _REFUSED, str(error)
    except Exception as error:
        brief = f"{type(error).__name__}: {error}".splitlines()[0]
        return _DISAGREED, traceback.format_exc(limit=-6) if verbose else brief
    return _AGREED, None


def _totals(endings):
    return ", ".join(f"{count} {ending}" for ending, count in endings.items())


if __name__ == "__main__":
    sys.exit(main())
