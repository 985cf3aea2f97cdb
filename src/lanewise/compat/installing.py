"""Has the other runtimes' names import the drop-ins.

Under `lanewise exec` each Python process runs this as it starts, so it imports little.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

#: The releases whose interfaces the drop-ins follow. Programs compare these before using a feature.
VERSIONS = {"onnxruntime": "1.32.0", "ai_edge_litert": "2.4.1", "tflite_runtime": "2.14.0"}
CAPI_MODULES = (
    "_pybind_state", "build_and_package_info", "onnxruntime_inference_collection",
    "onnxruntime_pybind11_state",
)  # fmt: skip
_LITERT_MODULES = (
    "interpreter", "compiled_model", "cpu_kernel_mode", "cpu_options", "environment", "gpu_options",
    "hardware_accelerator", "options", "tensor_buffer",
)  # fmt: skip
_REPLACEMENTS = {
    "onnxruntime": "lanewise.compat.onnxruntime",
    "onnxruntime.capi": "lanewise.compat.onnxruntime.capi",
    **{f"onnxruntime.capi.{x}": "lanewise.compat.onnxruntime.capi.state" for x in CAPI_MODULES},
    **{f"ai_edge_litert.{x}": "lanewise.compat.litert" for x in _LITERT_MODULES},
    "tflite_runtime.interpreter": "lanewise.compat.litert",
}
#: ONNX Runtime's native module, and where the real one is kept. It can be loaded only once.
EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"
_REAL_EXTENSION = f"_real_{EXTENSION}"


def install() -> None:
    """Makes `onnxruntime`, LiteRT's interpreter and its `CompiledModel` import lanewise's drop-ins,
    whether or not those packages are there. Where they are, their tools can still be imported.

    Call it before the program's own imports: a name that was imported earlier stays as it is.

    >>> import subprocess, sys
    >>> program = "import lanewise.compat as c; c.install(); import onnxruntime; print(onnxruntime)"
    >>> subprocess.check_output([sys.executable, "-c", program])
    b"<module 'lanewise.compat.onnxruntime' ...
    """
    if any(isinstance(finder, _Replacer) for finder in sys.meta_path):
        return
    sys.meta_path[:] = [_Replacer(), *sys.meta_path, _StandIns()]
    if EXTENSION in sys.modules:
        sys.modules[_REAL_EXTENSION] = sys.modules[EXTENSION]
    for name in _REPLACEMENTS.keys() & sys.modules.keys():
        sys.modules[name] = import_module(_REPLACEMENTS[name])
    for name, module in list(sys.modules.items()):
        package, _, member = name.rpartition(".")
        if package in sys.modules and (name in _REPLACEMENTS or package in _REPLACEMENTS):
            setattr(sys.modules[package], member, module)


def real_extension() -> ModuleType | None:
    """ONNX Runtime's own native module, if that is installed."""
    if _REAL_EXTENSION not in sys.modules and (real := _real_spec(EXTENSION)):
        if EXTENSION in sys.modules and sys.modules[EXTENSION].__name__ == EXTENSION:
            return sys.modules[EXTENSION]
        from importlib.util import spec_from_file_location

        spec: Any = spec_from_file_location(_REAL_EXTENSION, real.origin)
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[_REAL_EXTENSION] = module
    return sys.modules.get(_REAL_EXTENSION)


def _real_spec(name: str) -> ModuleSpec | None:
    """Finds an installed module, and imports none of the packages that it is in."""
    package = name.rpartition(".")[0]
    if not package:
        return PathFinder.find_spec(name)
    outer = _real_spec(package)
    return outer and PathFinder.find_spec(name, outer.submodule_search_locations or [])


class _Replacer:
    """The first of the finders. It imports a drop-in once a program asks for it, and not before."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name in _REPLACEMENTS:
            loader: Any = self
            # Programs look in the real package's folder for its native libraries.
            spec = _real_spec(name) or ModuleSpec(name, None)
            spec.loader = loader
            return spec
        return _real_spec(name) if name.rpartition(".")[0] in _REPLACEMENTS else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_REPLACEMENTS[module.__name__])


class _StandIns:
    """The last of the finders. It stands in for a package that is not installed, and for the record
    in which programs look up its version."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in VERSIONS else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__version__"] = VERSIONS[module.__name__]

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        if context and context.path is not sys.path:  # An installer asks what a folder holds.
            return
        asked = (context and context.name) or ""
        for package in VERSIONS:
            if asked.lower().replace("-", "_") == package or not (asked or _real_spec(package)):
                yield _distribution(package)


def _distribution(package: str) -> Any:
    from importlib.metadata import Distribution
    from pathlib import Path

    name, version = package.replace("_", "-"), VERSIONS[package]
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "top_level.txt": package,
    }

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return files.get(filename)

        def locate_file(self, path: Any) -> Any:
            return Path(__file__).parent / path

    return StandIn()
