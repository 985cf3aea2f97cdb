"""The parts of ONNX Runtime that lanewise lacks. They can be imported, and raise when used."""

from enum import IntEnum, IntFlag
from typing import Any, NoReturn

from lanewise.base.errors import UnsupportedError
from lanewise.compat.onnxruntime import errors


class _Refused(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        error = UnsupportedError(f"lanewise has no {cls.__doc__}, so it has no {cls.__name__}")
        raise errors.as_kind(error, errors.NotImplemented, errors.Fail)

    def __getattr__(cls, name: str) -> "_Refused":
        """Its other constructors and its constants."""
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


def _refused(name: str, feature: str) -> Any:
    return _Refused(name, (), {"__doc__": feature})


SparseTensor = _refused("SparseTensor", "sparse inputs or outputs")
AdapterFormat = _refused("AdapterFormat", "LoRA adapters")
LoraAdapter = _refused("LoraAdapter", "LoRA adapters")
ModelCompiler = _refused("ModelCompiler", "providers' contexts")
OrtEpContextData = _refused("OrtEpContextData", "providers' contexts")
OrtEpContextDataBuffer = _refused("OrtEpContextDataBuffer", "providers' contexts")
OrtExternalInitializerInfo = _refused("OrtExternalInitializerInfo", "providers' contexts")
ModelPackage = _refused("ModelPackage", "model packages")
ModelPackageComponentContext = _refused("ModelPackageComponentContext", "model packages")
ModelPackageContext = _refused("ModelPackageContext", "model packages")
ModelPackageOptions = _refused("ModelPackageOptions", "model packages")
ModelPackageWriteMode = _refused("ModelPackageWriteMode", "model packages")
OrtSyncStream = _refused("OrtSyncStream", "other providers")
register_execution_provider_library = _refused("provider libraries", "other providers")
unregister_execution_provider_library = register_execution_provider_library


class OrtCompileApiFlags(IntFlag):
    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


class OrtSparseFormat(IntEnum):
    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4
