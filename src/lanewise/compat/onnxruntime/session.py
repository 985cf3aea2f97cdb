"""`InferenceSession`, over a `Model`."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lanewise.api.loading import load
from lanewise.base.errors import ArgumentError, ModelError
from lanewise.compat.onnxruntime.binding import IOBinding, OrtValue, type_name
from lanewise.compat.onnxruntime.options import RunOptions, SessionOptions
from lanewise.formats.onnx.structure import Metadata
from lanewise.graph import NDArray, TensorInfo

PROVIDER = "CPUExecutionProvider"

#: Names, or pairs of a name and its options.
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Runs an .onnx model, with the interface of ONNX Runtime's class of this name.

    >>> session = InferenceSession("mnist.onnx")
    >>> (scores,) = session.run(None, {"Input3": np.zeros((1, 1, 28, 28), np.float32)})
    >>> scores.shape
    (1, 10)
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self.set_providers(providers)
        #: The `lanewise.Model` that runs, for its `profile`.
        self.model = load(path_or_bytes, threads=self._options.intra_op_num_threads or None)
        if self.model.format != "onnx":
            raise ModelError(f"expected an .onnx model, but it is .{self.model.format}")
        self._output_names = [info.name for info in self.model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray]:
        """No names stand for all the outputs."""
        if run_options is not None and run_options.terminate:
            raise ArgumentError("the run was not started, since run_options.terminate is set")
        if not output_names or output_names == self._output_names:
            output_names, results = self._output_names, self.model.run(input_feed)
        else:
            results = self.model.run(input_feed, output_names)
        return [results[name] for name in output_names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.destinations:
            raise ArgumentError(f"no output is bound; the model has {self._output_names}")
        results = self.run(list(iobinding.destinations), iobinding.inputs, run_options)
        iobinding.results = []
        for destination, result in zip(iobinding.destinations.values(), results, strict=True):
            if destination is not None:
                destination.update_inplace(result)
            iobinding.results.append(destination or OrtValue(result))

    def get_inputs(self) -> list[NodeArg]:
        return [*map(_described, self.model.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(_described, self.model.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are packed when the model is loaded."""
        return []

    def get_modelmeta(self) -> Metadata:
        source: Any = self.model.source
        metadata: Metadata = copy.deepcopy(source.metadata)
        return metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """As in ONNX Runtime, one that is not available is passed over with a warning."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider[0] if isinstance(provider, tuple | list) and provider else provider
            if not isinstance(name, str):
                raise ArgumentError(f"a provider is a name or (name, options), not {provider!r}")
            if name != PROVIDER:
                warnings.warn(f"{name!r} is not available: the model runs on the CPU", stacklevel=3)

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back from."""

    enable_fallback = disable_fallback


def _described(info: TensorInfo) -> NodeArg:
    return NodeArg(info.name, _type_of(info), list(info.shape))


def _type_of(info: TensorInfo) -> str:
    if (container := info.container) is None:
        return type_name(info.dtype)
    element = _type_of(container.element)
    if container.key is not None:
        return f"map({type_name(container.key)[len('tensor(') : -1]},{element})"
    return f"{'seq' if container.kind == 'sequence' else 'optional'}({element})"
