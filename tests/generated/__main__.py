"""Holds generated model files to the runtime of their format, and counts how they end.

python -m tests.generated onnx 0 5000 --jobs 2
python -m tests.generated tflite 417 --verbose
"""

import argparse
import importlib
import sys

from lanewise.bench import peers
from tests.generated.reporting import report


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
    return report(check, seeds, "seed", options.jobs, options.verbose) > 0


if __name__ == "__main__":
    sys.exit(main())
