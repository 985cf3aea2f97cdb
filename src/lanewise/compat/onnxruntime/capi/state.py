"""What programs import from the modules of `onnxruntime.capi`."""

from typing import Any

from lanewise.compat.installing import real_extension
from lanewise.compat.onnxruntime import names
from lanewise.compat.onnxruntime.errors import *  # noqa: F403
from lanewise.compat.onnxruntime.names import *  # noqa: F403
from lanewise.compat.onnxruntime.values import OrtValueVector as OrtValueVector

__version__ = names.version
Session = names.InferenceSession
get_default_session_options = names.SessionOptions

#: What ONNX Runtime's tools use of its native code. None of it runs a model.
_OF_THE_TOOLS = ("quantize_", "pack_", "get_all_op", "get_shape_inference", "schemadef", "opkernel")


def get_ort_device_type(device_type: str) -> int:
    return names.OrtDevice.make(device_type, 0).device_type()


def __getattr__(name: str) -> Any:
    if name.startswith(_OF_THE_TOOLS) and (real := real_extension()):
        return getattr(real, name)
    raise AttributeError(f"lanewise's onnxruntime.capi has no attribute {name!r}")
