"""Options of sessions and runs. Those that only tune ONNX Runtime itself change nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.compat.onnxruntime.devices import PROVIDER, OrtEpDevice
from lanewise.compat.onnxruntime.editing import Edits
from lanewise.compat.onnxruntime.errors import Fail, InvalidArgument, raising
from lanewise.compat.onnxruntime.values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    @raising(RuntimeError)
    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise ArgumentError(f"there is no entry {key!r}, only {sorted(self._entries)}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    #: 0 stands for lanewise's default.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _edits: Edits = field(default_factory=Edits, repr=False)
    _is_cancelled: bool = field(default=False, repr=False)

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._edits.sizes[name] = size

    def add_free_dimension_override_by_denotation(self, name: str, size: int) -> None:
        self._edits.denoted_sizes[name.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Takes the place of the model's weights of this name, if it has them."""
        self._edits.weights[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """As `add_initializer`, but the model must have them."""
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
        self._edits.required.update(names)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._edits.files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._is_cancelled = value

    @raising(InvalidArgument)
    def add_provider(self, provider_name: str, options: Mapping[str, str]) -> None:
        if provider_name != PROVIDER:
            raise ArgumentError(f"{provider_name!r} is not available, only {PROVIDER!r}")

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], options: Mapping[str, str]
    ) -> None:
        for device in ep_devices:
            self.add_provider(device.ep_name, options)

    def has_providers(self) -> bool:
        """The CPU's doesn't count."""
        return False

    def set_provider_selection_policy(self, policy: int | Callable[..., Any]) -> None:
        """Does nothing: there is one provider to select."""

    set_provider_selection_policy_delegate = set_provider_selection_policy

    @raising(Fail)
    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"lanewise can't load ONNX Runtime's operator library {path!r}")


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    #: A run fails if this is set when it starts or when it ends.
    terminate: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry


def own_options(given: Any) -> SessionOptions:
    """A program may still hold ONNX Runtime's own class, of which only the fields can be read."""
    if isinstance(given, SessionOptions):
        return given
    public = (x.name for x in fields(SessionOptions) if x.name[0] != "_")
    return SessionOptions(**{name: getattr(given, name) for name in public if hasattr(given, name)})


@dataclass
class _ProcessOptions:
    seed: int | None = None
    #: For sessions without `use_per_session_threads`.
    threads: int = 0


PROCESS = _ProcessOptions()


def set_seed(seed: int) -> None:
    """Seeds the random operators of later sessions. The numbers are not ONNX Runtime's."""
    PROCESS.seed = seed


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    PROCESS.threads = intra_op_num_threads
