"""`onnxruntime.capi`. Its modules differ only in name, so one stands for them all."""

import sys

from lanewise.compat.installing import CAPI_MODULES
from lanewise.compat.onnxruntime.capi import state

for _name in CAPI_MODULES:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = state
