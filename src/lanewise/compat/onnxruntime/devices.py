"""Devices, providers and allocators. There is one device, the CPU, and nothing to set up for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from lanewise.base.errors import ArgumentError
from lanewise.compat.onnxruntime.errors import as_kind

PROVIDER = "CPUExecutionProvider"


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtDeviceVendorId(IntEnum):
    """As on the PCI bus."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        error = ArgumentError(f"the device is {device_type!r}, but lanewise runs on 'cpu'")
        raise as_kind(error, RuntimeError)


class OrtDevice:
    """The CPU. `OrtDevice(OrtDevice.cpu(), OrtDevice.default_memory(), 0)` names it too."""

    def __init__(self, c_ort_device: OrtDevice | int = 0, *memory_and_ids: int) -> None:
        if isinstance(c_ort_device, int):
            require_cpu(OrtMemoryInfoDeviceType(c_ort_device).name.lower())

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        require_cpu(ort_device_name)
        return OrtDevice()

    @staticmethod
    def cpu() -> int:
        return 0

    default_memory = device_id = device_type = device_vendor_id = device_mem_type = cpu


@dataclass
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    def __post_init__(self) -> None:
        require_cpu(self.name.lower())


class OrtArenaCfg:
    """Changes nothing: a model's workspace is planned, and comes from no arena."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        """Takes four numbers, or one mapping."""
        names = "max_mem arena_extend_strategy initial_chunk_size_bytes max_dead_bytes_per_chunk"
        by_name = next((x for x in settings if isinstance(x, Mapping)), None)
        vars(self).update(zip(names.split(), settings, strict=True) if by_name is None else by_name)


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = PROVIDER
    ep_vendor: str = "lanewise"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> None:
        """The CPU has no memory of its own."""


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    nodes: tuple[OrtEpAssignedNode, ...]
    ep_name: str = PROVIDER

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self.nodes)
