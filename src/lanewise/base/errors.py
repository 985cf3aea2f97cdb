"""The errors that users catch. A message says what was given, what was expected and where."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that lanewise raises.

    >>> try:
    ...     lw.load("missing.tflite")
    ... except lw.Error as error:
    ...     print(error)
    missing.tflite: it can't be read: No such file or directory
    """


class ArgumentError(Error, ValueError):
    """A wrong shape, type, name or parameter.

    >>> lw.load("mnist.onnx")(np.zeros((1, 28, 28), np.float32))
    Traceback (most recent call last):
    lanewise.base.errors.ArgumentError: input 'Input3' has shape (1, 28, 28), but the model
    takes (1, 1, 28, 28): add a batch axis with x[None]
    """


class ModelError(Error, ValueError):
    """A file that is damaged, is not a model, or is past a limit.

    >>> lw.load(b"no model")
    Traceback (most recent call last):
    lanewise.base.errors.ModelError: expected a .tflite or .onnx model, ...
    """


class UnsupportedError(Error, NotImplementedError):
    """A valid model that needs something missing. The message names all of it at once.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["my": 1]> g (float x) => (float y) {y = my.Own(x)}'
    >>> lw.load(onnx.parser.parse_model(text).SerializeToString())
    Traceback (most recent call last):
    lanewise.base.errors.UnsupportedError: ...Own...
    """


class OutOfMemoryError(Error, MemoryError):
    """The memory for a run can't be had.

    >>> try:
    ...     lw.pad(np.zeros(1, np.float32), [(0, 2**50)])
    ... except lw.OutOfMemoryError:
    ...     print("too large")
    too large
    """


class DeviceError(Error, RuntimeError):
    """A GPU that can't be had, or that is lost or fails while it runs.

    >>> try:
    ...     model = lw.load("mnist.onnx", target="gpu")
    ... except lw.DeviceError:
    ...     model = lw.load("mnist.onnx")
    """


class LimitError(ModelError):
    """A model that is past one of the limits. Unlike other faults, no branch may put it off.

    >>> with lw.configure(limits={"nodes": 5}):
    ...     lw.load("mnist.onnx")
    Traceback (most recent call last):
    lanewise.base.errors.LimitError: mnist.onnx: ... past the limit nodes = 5 ...
    """


class MemoryLimitError(LimitError, OutOfMemoryError):
    """A limit on memory, which a run's inputs may reach as well as the model itself."""


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """A block, or a decorator, in which a `MemoryError` of NumPy's or Python's becomes ours."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        detail = f": {error}" if str(error) else ""
        raise OutOfMemoryError(f"there is too little memory {purpose}{detail}") from None
