"""The adapter, its memory and its pipelines. No other file imports wgpu."""

from __future__ import annotations

import heapq
import os
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.base.errors import DeviceError, MemoryLimitError, OutOfMemoryError, UnsupportedError
from lanewise.base.recent import Recent
from lanewise.base.settings import dump
from lanewise.graph import NDArray
from lanewise.graph.dims import round_up

if TYPE_CHECKING:
    from lanewise.gpu.wgsl.shader import Dispatch

#: The best first.
_KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_VECTOR_BYTES = 16
_SPARE_BYTES = 256 << 20
_KEPT_PIPELINES = 1024
#: Mesa's software driver silently leaves a thread's loops after so many trips in all.
_SOFTWARE_TRIPS = 65535
_USAGES = {
    "storage": "STORAGE|COPY_SRC|COPY_DST",
    "uniform": "UNIFORM|COPY_DST",
    "staging": "MAP_READ|COPY_DST",
}
_opening = threading.Lock()


class Memory:
    """A buffer on loan. A new one is slow to get and is first cleared, so it goes back to a pool.
    The queue runs in order, so work that is under way still finds it as it was."""

    def __init__(self, buffer: Any, pool: list[tuple[int, Any]]) -> None:
        self.buffer = buffer
        # From a heap, each run of a model gets the same buffers in the same roles.
        weakref.finalize(self, heapq.heappush, pool, (id(buffer), buffer))


class Launch(NamedTuple):
    pipeline: Any
    bindings: Any
    grid: tuple[int, int]


class Copy(NamedTuple):
    """Of a whole buffer, to an offset in another."""

    source: Any
    destination: Any
    offset: int = 0


class Device:
    def __init__(self, adapter: Any) -> None:
        info = adapter.info
        self.is_software = info["adapter_type"] == "CPU"
        kind = ", a software adapter that runs on the CPU" if self.is_software else ""
        self.name = f"{info['device']} through {info['backend_type']}{kind}"
        self._process, self._lock = os.getpid(), threading.Lock()
        self._pools: dict[tuple[int, str], list[tuple[int, Any]]] = defaultdict(list)
        self._pipelines: Recent[tuple[Any, Any]] = Recent(_KEPT_PIPELINES)
        with self.in_use():
            features = list({"shader-f16"} & adapter.features)
            self._device = adapter.request_device_sync(required_features=features)
        self._limits = limits = self._device.limits
        threads = min(
            limits["max-compute-invocations-per-workgroup"],
            limits["max-compute-workgroup-size-x"],
            limits["max-compute-workgroup-storage-size"] // _VECTOR_BYTES,
        )
        #: Teams are powers of two, and take a vector of workgroup memory for each thread.
        self.most_threads: int = 1 << threads.bit_length() - 1
        size = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**31)
        self.most_bytes: int = size - size % _VECTOR_BYTES

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A block in which wgpu's errors become ours."""
        import wgpu

        if os.getpid() != self._process:
            raise DeviceError("a GPU can't be used after a fork: start processes by 'spawn'")
        try:
            yield
        except wgpu.GPUError as error:
            cause = " ".join(str(error).split())
            if isinstance(error, wgpu.GPUOutOfMemoryError):
                raise OutOfMemoryError(f"{self.name} is out of memory: {cause}") from None
            if "lost" in cause:
                raise self._lost() from None
            raise DeviceError(f"{self.name} failed: {cause}") from error

    def _lost(self) -> DeviceError:
        return DeviceError(
            f"the device was lost ({self.name}): only a new process can use it again"
        )

    def require_room(self, size: int) -> None:
        if size > self.most_bytes:
            raise MemoryLimitError(
                f"a tensor of {size} bytes is past the {self.most_bytes} that one buffer holds on "
                f"{self.name}: cut it into parts, or use a target of the CPU"
            )

    def allocate(self, size: int, usage: str = "storage") -> Memory:
        # A staging buffer gathers all of a run's results. No shader binds it, so it may be larger.
        if usage != "staging" or size > self._limits["max-buffer-size"]:
            self.require_room(size)
        size = round_up(max(size, 1), _VECTOR_BYTES)
        with self._lock:
            pool = self._pools[size, usage]
            # One whose reading was interrupted is still mapped, and is dropped.
            if pool and (buffer := heapq.heappop(pool)[1]).map_state == "unmapped":
                return Memory(buffer, pool)
            if sum(n * len(each) for (n, _), each in self._pools.items()) > _SPARE_BYTES:
                for each in self._pools.values():
                    while each:
                        each.pop()[1].destroy()
        return Memory(self._device.create_buffer(size=size, usage=_USAGES[usage]), pool)

    def upload(self, array: NDArray, usage: str = "storage") -> Memory:
        memory = self.allocate(array.nbytes, usage)
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
        if data.size % 4 or not data.size:  # WebGPU copies whole words.
            data = np.pad(data, (0, 4 - data.size % 4))
        self._device.queue.write_buffer(memory.buffer, 0, data)
        return memory

    def pipeline(self, step: Dispatch) -> tuple[Any, Any]:
        """The compiled shader, and the layout of its bindings."""
        if self.is_software and step.trips >= _SOFTWARE_TRIPS:
            raise UnsupportedError(f"{step.name} has longer loops than {self.name} can run")
        return self._pipelines.get(step.source, lambda: self._compiled(step))

    def _compiled(self, step: Dispatch) -> tuple[Any, Any]:
        device, most = self._device, self._limits["max-storage-buffers-per-shader-stage"]
        if step.source.startswith("enable f16") and "shader-f16" not in device.features:
            raise UnsupportedError(f"{self.name} has no float16: use float32")
        if len(step.buffers) > most:
            count = len(step.buffers)
            raise UnsupportedError(f"a step has {count} arrays, but {self.name} binds {most}")
        dump(f"{step.name}_{hash(step.source) % 2**32:08x}.wgsl", lambda: step.source)
        kinds = ("storage" if x is step.written else "read-only-storage" for x in step.buffers)
        entries = [
            {"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for at, kind in enumerate(["uniform", *kinds])
        ]
        layout = device.create_bind_group_layout(entries=entries)
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=step.source)},
        )
        return pipeline, layout

    def launch(self, step: Dispatch, memory: Sequence[Memory]) -> Launch:
        pipeline, layout = self.pipeline(step)
        entries = [{"binding": at, "resource": {"buffer": x.buffer}} for at, x in enumerate(memory)]
        bindings = self._device.create_bind_group(layout=layout, entries=entries)
        return Launch(pipeline, bindings, step.grid)

    def encoded(self, launches: Iterable[Launch], copies: Iterable[Copy] = ()) -> Any:
        """Commands for the launches, and then for the copies."""
        encoder = self._device.create_command_encoder()
        steps = encoder.begin_compute_pass()
        for pipeline, bindings, grid in launches:
            steps.set_pipeline(pipeline)
            steps.set_bind_group(0, bindings)
            steps.dispatch_workgroups(*grid)
        steps.end()
        for source, destination, offset in copies:
            encoder.copy_buffer_to_buffer(source, 0, destination, offset, source.size)
        return encoder.finish()

    def submit(self, commands: Any) -> None:
        """It must follow `upload` or `encoded`. Those report a lost device, where this aborts."""
        self._device.queue.submit([commands])

    def staged(self, sources: Sequence[Memory]) -> tuple[Memory, list[Copy]]:
        """One buffer that the CPU can read, and the copies that gather `sources` in it."""
        *offsets, size = accumulate((x.buffer.size for x in sources), initial=0)
        staging = self.allocate(size, "staging")
        pairs = zip(sources, offsets, strict=True)
        return staging, [Copy(x.buffer, staging.buffer, offset) for x, offset in pairs]

    def read(self, staging: Memory, copies: Sequence[Copy], into: Sequence[NDArray]) -> None:
        """Waits for copies that were submitted."""
        try:
            staging.buffer.map_sync("READ_NOSYNC")
        except RuntimeError:
            raise self._lost() from None
        with staging.buffer.read_mapped(copy=False) as data:
            for copy, x in zip(copies, into, strict=True):
                x.reshape(-1).view(np.uint8)[:] = data[copy.offset : copy.offset + x.nbytes]
        staging.buffer.unmap()

    def download(self, memory: Memory, into: NDArray) -> None:
        staging, copies = self.staged([memory])
        self.submit(self.encoded((), copies))
        self.read(staging, copies, [into])

    def wait(self) -> None:
        """Until all that was submitted is done."""
        self.download(self.allocate(0), np.empty(0))


def default_device() -> Device:
    """The best adapter's. It is opened on first use."""
    with _opening:
        return _opened()


@cache
def _opened() -> Device:
    try:
        import wgpu
    except ImportError:
        raise DeviceError("target 'gpu' needs wgpu: pip install 'lanewise[gpu]'") from None
    adapters: Sequence[Any] = wgpu.gpu.enumerate_adapters_sync()
    usable = [x for x in adapters if x.info["backend_type"] in ("Vulkan", "Metal", "D3D12")]
    if not usable:
        raise DeviceError(
            "target 'gpu' found no adapter: install your GPU's driver for Vulkan, Metal or "
            "Direct3D 12. Debian's mesa-vulkan-drivers has one that runs in software"
        )
    device = Device(min(usable, key=lambda x: _KINDS.index(x.info["adapter_type"])))
    if device.is_software:
        warnings.warn(f"target 'gpu' is slow here: it is {device.name}", RuntimeWarning, 1)
    return device
