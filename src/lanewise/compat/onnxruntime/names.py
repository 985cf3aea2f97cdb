"""The names that `onnxruntime` and its `capi` both have."""

from typing import Any

from lanewise.compat.installing import VERSIONS
from lanewise.compat.onnxruntime.binding import IOBinding
from lanewise.compat.onnxruntime.devices import (
    PROVIDER,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)  # fmt: skip
from lanewise.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_global_thread_pool_sizes,
    set_seed,
)  # fmt: skip
from lanewise.compat.onnxruntime.refused import (
    AdapterFormat,
    LoraAdapter,
    ModelCompiler,
    ModelPackage,
    ModelPackageComponentContext,
    ModelPackageContext,
    ModelPackageOptions,
    ModelPackageWriteMode,
    OrtCompileApiFlags,
    OrtEpContextData,
    OrtEpContextDataBuffer,
    OrtExternalInitializerInfo,
    OrtSparseFormat,
    OrtSyncStream,
    SparseTensor,
    register_execution_provider_library,
    unregister_execution_provider_library,
)  # fmt: skip
from lanewise.compat.onnxruntime.session import InferenceSession
from lanewise.compat.onnxruntime.type_names import NodeArg
from lanewise.compat.onnxruntime.values import OrtValue, copy_tensors
from lanewise.formats.onnx.structure import Metadata as ModelMetadata

__all__ = [
    "AdapterFormat", "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding",
    "InferenceSession", "LoraAdapter", "ModelCompiler", "ModelMetadata", "ModelPackage",
    "ModelPackageComponentContext", "ModelPackageContext", "ModelPackageOptions",
    "ModelPackageWriteMode", "NodeArg", "OrtAllocatorType", "OrtArenaCfg", "OrtCompileApiFlags",
    "OrtDevice", "OrtDeviceMemoryType", "OrtDeviceVendorId", "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph", "OrtEpContextData", "OrtEpContextDataBuffer", "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy", "OrtExternalInitializerInfo", "OrtHardwareDevice",
    "OrtHardwareDeviceType", "OrtMemType", "OrtMemoryInfo", "OrtMemoryInfoDeviceType",
    "OrtSparseFormat", "OrtSyncStream", "OrtValue", "RunOptions", "SessionIOBinding",
    "SessionOptions", "SparseTensor", "copy_tensors", "create_and_register_allocator",
    "create_and_register_allocator_v2", "cuda_version", "disable_telemetry_events",
    "enable_telemetry_events", "get_all_providers", "get_available_providers", "get_build_info",
    "get_device", "get_ep_devices", "get_version_string", "has_collective_ops", "package_name",
    "preload_dlls", "print_debug_info", "register_execution_provider_library",
    "set_default_logger_callback", "set_default_logger_severity", "set_default_logger_verbosity",
    "set_global_thread_pool_sizes", "set_seed", "unregister_execution_provider_library", "version",
]  # fmt: skip

package_name, version, cuda_version = "onnxruntime", VERSIONS["onnxruntime"], ""
SessionIOBinding = IOBinding


def get_version_string() -> str:
    return version


def get_build_info() -> str:
    return f"ORT Build Info: lanewise, with the interface of {package_name} {version}"


def print_debug_info() -> None:
    print(get_build_info())


def get_device() -> str:
    return "CPU"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def has_collective_ops() -> bool:
    return False


def _not_needed(*args: Any, **kwargs: Any) -> None:
    """Does nothing: lanewise has no log, no telemetry, no arenas and no libraries to load."""


get_all_providers = get_available_providers
set_default_logger_callback = set_default_logger_severity = _not_needed
set_default_logger_verbosity = preload_dlls = _not_needed
disable_telemetry_events = enable_telemetry_events = _not_needed
create_and_register_allocator = create_and_register_allocator_v2 = _not_needed
