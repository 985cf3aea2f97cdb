"""The other runtimes, set up for a fair race: equal threads and precision, and no telemetry.

Each is imported only when it is started. They come with the `bench` extra.
"""

import math
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError, Error
from lanewise.graph import NDArray
from lanewise.lang.host import find_target

#: By name, or in the model's order.
Inputs: TypeAlias = Mapping[str, NDArray] | Sequence[NDArray]


class PeerError(Error):
    """A peer is not installed, or can't run a model."""


def forbid_telemetry() -> None:
    """Must come before the peers are imported: both report their use over the network."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def format_of(model: bytes) -> str:
    return "tflite" if model[4:8] == b"TFL3" else "onnx"


class Session(ABC):
    """A model in a peer, ready for inputs of the shapes that it was started with."""

    #: The nearest that the peer has, on this CPU, to the precision that was asked for.
    precision = "float32"

    @abstractmethod
    def run(self) -> list[NDArray]:
        """From NumPy arrays to new NumPy arrays, in the model's order."""

    def prepared(self) -> Callable[[], object]:
        """The peer's fastest call, with inputs and outputs bound beforehand."""
        return self.run


def _in_order(inputs: Inputs, names: Sequence[str]) -> list[NDArray]:
    return [inputs[name] for name in names] if isinstance(inputs, Mapping) else list(inputs)


class _LiteRT(Session):
    def __init__(
        self,
        kernels: str,
        model: Path | bytes,
        inputs: Inputs,
        threads: int,
        outputs: Sequence[str] | None,
        precision: str,
    ) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self._interpreter = interpreter = Interpreter(
            model_content=model if isinstance(model, bytes) else model.read_bytes(),
            num_threads=threads,
            experimental_op_resolver_type=OpResolverType[kernels],
        )
        details = interpreter.get_input_details()
        arrays = _in_order(inputs, [each["name"] for each in details])
        for each, array in zip(details, arrays, strict=True):
            if tuple(each["shape"]) != array.shape:
                interpreter.resize_tensor_input(each["index"], array.shape)
        interpreter.allocate_tensors()
        self._feeds = [(each["index"], x) for each, x in zip(details, arrays, strict=True)]
        results = [(each["name"], each["index"]) for each in interpreter.get_output_details()]
        by_name = dict(results)
        self._results = [by_name[name] for name in outputs] if outputs else [i for _, i in results]

    def run(self) -> list[NDArray]:
        interpreter = self._interpreter
        for index, array in self._feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._results]

    def prepared(self) -> Callable[[], object]:
        self.run()
        invoke: Callable[[], object] = self._interpreter.invoke
        return invoke


class _LiteRTOnGpu(Session):
    """LiteRT's WebGPU accelerator, which computes in float16 unless it is told not to."""

    def __init__(
        self,
        model: Path | bytes,
        inputs: Inputs,
        threads: int,
        outputs: Sequence[str] | None,
        precision: str,
    ) -> None:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.gpu_options import GpuOptions
        from ai_edge_litert.hardware_accelerator import HardwareAccelerator
        from ai_edge_litert.interpreter import Interpreter
        from ai_edge_litert.options import Options

        self._content = model if isinstance(model, bytes) else model.read_bytes()
        options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=True))
        self._model = compiled = CompiledModel.from_buffer(self._content, options=options)
        described = Interpreter(model_content=self._content)
        self._arrays = _in_order(inputs, [each["name"] for each in described.get_input_details()])
        self._buffers = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
        details = described.get_output_details()
        results = {x["name"]: (y, x) for x, y in zip(details, self._buffers[1], strict=True)}
        self._results = [results[name] for name in outputs or results]

    def run(self) -> list[NDArray]:
        for buffer, array in zip(self._buffers[0], self._arrays, strict=True):
            buffer.write(array)
        self._model.run_by_index(0, *self._buffers)
        return [
            buffer.read(math.prod(x["shape"]), x["dtype"]).reshape(x["shape"])
            for buffer, x in self._results
        ]


class _OnnxRuntime(Session):
    """In 8 bits it runs what its own tool makes of the model, for these `operators` or for all."""

    def __init__(
        self,
        operators: list[str] | None,
        model: Path | bytes,
        inputs: Inputs,
        threads: int,
        outputs: Sequence[str] | None,
        precision: str,
    ) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 4
        if precision == "8-bit":
            model, self.precision = _dynamically_quantised(model, operators), precision
        elif precision == "16-bit" and find_target().has("bf16"):  # It has none for x86.
            options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
            self.precision = precision
        self._session = session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"]
        )
        names = [each.name for each in session.get_inputs()]
        self._feeds = dict(zip(names, _in_order(inputs, names), strict=True))
        self._outputs = list(outputs or (each.name for each in session.get_outputs()))

    def run(self) -> list[NDArray]:
        results: list[NDArray] = self._session.run(self._outputs, self._feeds)
        return results

    def prepared(self) -> Callable[[], object]:
        from onnxruntime import OrtValue

        binding = self._session.io_binding()
        for name, array in self._feeds.items():
            binding.bind_cpu_input(name, array)
        for name, like in zip(self._outputs, self.run(), strict=True):
            binding.bind_ortvalue_output(
                name, OrtValue.ortvalue_from_shape_and_type(like.shape, like.dtype.type)
            )
        return partial(self._session.run_with_iobinding, binding)


def _dynamically_quantised(model: Path | bytes, operators: list[str] | None) -> bytes:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    proto = onnx.load(model) if isinstance(model, Path) else onnx.load_from_string(model)
    del proto.graph.value_info[:]  # The tool transposes weights, and then trips over their shapes.
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(proto, path := Path(folder, "model.onnx"), op_types_to_quantize=operators)
        return path.read_bytes()


class _OpenVINO(Session):
    """Left alone it computes in bfloat16 or float16, wherever the CPU has them. Its 8 bits would
    need calibration."""

    def __init__(
        self,
        is_left_alone: bool,
        model: Path | bytes,
        inputs: Inputs,
        threads: int,
        outputs: Sequence[str] | None,
        precision: str,
    ) -> None:
        import openvino

        core = openvino.Core()
        with _as_file(model) as path:
            network = core.read_model(path)
        if outputs:
            kept = [network.output(name).get_node() for name in outputs]
            network = openvino.Model(kept, network.get_parameters())
        self._arrays = _in_order(inputs, [_name_among(port, inputs) for port in network.inputs])
        network.reshape({i: openvino.PartialShape(x.shape) for i, x in enumerate(self._arrays)})
        settings = openvino_settings(threads, "16-bit" if is_left_alone else precision)
        self.compiled = core.compile_model(network, "CPU", settings)
        if self.compiled.get_property("INFERENCE_PRECISION_HINT") != openvino.Type.f32:
            self.precision = "16-bit"
        self._request = self.compiled.create_infer_request()

    def run(self) -> list[NDArray]:
        return list(self._request.infer(self._arrays, share_inputs=True).values())


def openvino_settings(threads: int, precision: str = "float32") -> dict[str, Any]:
    return {
        **({"INFERENCE_PRECISION_HINT": "f32"} if precision == "float32" else {}),
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


def _name_among(port: Any, inputs: Inputs) -> str:
    """OpenVINO gives a tensor several names, of which the caller used one."""
    known = port.get_names() & set(inputs) if isinstance(inputs, Mapping) else ()
    return str(min(known, default=port.get_node().get_friendly_name()))


@contextmanager
def _as_file(model: Path | bytes) -> Iterator[Path]:
    if isinstance(model, Path):
        yield model
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, f"model.{format_of(model)}")
        path.write_bytes(model)
        yield path


#: Each peer's package, and how to start it.
PEERS: dict[str, tuple[str, Callable[..., Session]]] = {
    "litert": ("ai-edge-litert", partial(_LiteRT, "AUTO")),
    "litert-builtin": ("ai-edge-litert", partial(_LiteRT, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")),
    "litert-reference": ("ai-edge-litert", partial(_LiteRT, "BUILTIN_REF")),
    "litert-gpu": ("ai-edge-litert", _LiteRTOnGpu),
    "onnxruntime": ("onnxruntime", partial(_OnnxRuntime, None)),
    "onnxruntime-matmul": ("onnxruntime", partial(_OnnxRuntime, ["MatMul"])),
    "openvino": ("openvino", partial(_OpenVINO, False)),
    "openvino-default": ("openvino", partial(_OpenVINO, True)),
}
#: Whom a model of each format races unless told otherwise. The first is the format's own runtime.
USUAL_PEERS: dict[str, tuple[str, ...]] = {
    "tflite": ("litert", "openvino"),
    "onnx": ("onnxruntime", "openvino"),
}


def reads(peer: str, model_format: str) -> bool:
    return peer.partition("-")[0] in USUAL_PEERS[model_format]


def versions() -> dict[str, str]:
    """The version of each peer's package that is installed."""
    found = {}
    for package in (*(package for package, _ in PEERS.values()), "llama-cpp-python"):
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return found


def start(
    peer: str,
    model: Path | bytes,
    inputs: Inputs,
    threads: int = 1,
    outputs: Sequence[str] | None = None,
    precision: str = "float32",
) -> tuple[Session, list[NDArray]]:
    """Loads `model` in `peer`, and runs it once. Gives the session and that first result."""
    if peer not in PEERS:
        raise ArgumentError(f"peer {peer!r} is unknown: use {', '.join(PEERS)}")
    package, session_type = PEERS[peer]
    forbid_telemetry()
    try:
        with _silenced():
            session = session_type(model, inputs, threads, outputs, precision)
            return session, [np.array(result) for result in session.run()]
    except ImportError as error:
        raise PeerError(f"{package} is not installed: it is in lanewise's bench extra") from error
    except Exception as error:  # The peers have no common class of error.
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        raise PeerError(f"{peer} can't run it: {' '.join(lines)[-300:]}") from error


def results(
    peer: str, model: Path | bytes, inputs: Inputs, outputs: Sequence[str] | None = None
) -> list[NDArray]:
    """What `peer` makes of `inputs`, from a fresh state."""
    return start(peer, model, inputs, outputs=outputs)[1]


@contextmanager
def _silenced() -> Iterator[None]:
    """Drops the notices that native code writes to standard error, past `sys.stderr`."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
