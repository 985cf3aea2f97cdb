"""Python runs this as it starts, since `lanewise exec` puts its folder first in PYTHONPATH."""

import os
import sys


class _Reminder:
    """For a Python that lacks lanewise. Only a program that was to be switched is told."""

    def __init__(self, cause: Exception) -> None:
        self._cause = str(cause)

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("onnxruntime", "ai_edge_litert", "tflite_runtime"):
            note = f"{name} is not switched, since {sys.executable} can't import lanewise"
            print(f"lanewise exec: {note}: {self._cause}", file=sys.stderr)


sys.path[:] = [x for x in sys.path if x != os.path.dirname(__file__)]  # noqa: PTH120 - pathlib is slow.
try:
    from lanewise.compat import install
except ImportError as error:
    sys.meta_path.insert(0, _Reminder(error))
else:
    install()

# The user's own comes next. If there is none, `site` passes over this error as it would its own.
del sys.modules[__name__]
__import__(__name__)
