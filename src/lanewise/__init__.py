"""Neural-network operators and a .tflite and .onnx runtime, compiled for the CPU at hand."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanewise.api.names import *  # noqa: F403
else:
    from lanewise.base.forking import no_fork as _no_fork

    #: Imported one by one: a cached model needs no operators, and those need none of the others.
    _APART = {
        "load": "api.loading",
        "Model": "api.model",
        "LanguageModel": "api.language.model",
        "from_torch": "api.pytorch.modules",
        "configure": "api.settings",
        "Quant": "graph",
        "export": "api.libraries",
        "tune": "api.tuning.tuner",
    }
    _ERRORS = (
        "Error",
        "DeviceError",
        "LimitError",
        "ArgumentError",
        "ModelError",
        "OutOfMemoryError",
        "UnsupportedError",
    )

    @_no_fork()
    def __getattr__(name):
        home = "base.errors" if name in _ERRORS else _APART.get(name, "api.names")
        # `from lanewise import lang` asks here first, perhaps halfway through another import.
        is_public = name.isidentifier() and name[0] != "_" and not find_spec(f"{__name__}.{name}")
        if is_public or name == "__all__":
            found = vars(import_module(f"{__name__}.{home}"))
            if name in found:
                return globals().setdefault(name, found[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
