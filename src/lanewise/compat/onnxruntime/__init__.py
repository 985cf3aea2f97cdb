"""A drop-in for `onnxruntime`: `import lanewise.compat.onnxruntime as ort`."""

from lanewise.compat.onnxruntime import capi as capi
from lanewise.compat.onnxruntime import names
from lanewise.compat.onnxruntime.names import *  # noqa: F403

__all__ = names.__all__
__version__ = names.version
