"""`InferenceSession`, over a `Model`."""

import contextlib
import copy
import os
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lanewise.api.feeding import checked_inputs, in_order
from lanewise.api.model import Model, results_of, run_into
from lanewise.base.errors import ArgumentError, Error
from lanewise.compat.onnxruntime import devices
from lanewise.compat.onnxruntime.binding import IOBinding
from lanewise.compat.onnxruntime.devices import PROVIDER
from lanewise.compat.onnxruntime.editing import parsed
from lanewise.compat.onnxruntime.errors import (
    Fail,
    InvalidArgument,
    RuntimeException,
    as_kind,
    raising,
)
from lanewise.compat.onnxruntime.opening import Given, Variants, files_of, open_model
from lanewise.compat.onnxruntime.options import RunOptions, SessionOptions, own_options
from lanewise.compat.onnxruntime.profiling import Trace
from lanewise.compat.onnxruntime.type_names import NodeArg, node_arg
from lanewise.compat.onnxruntime.values import OrtValue, content_of
from lanewise.formats.onnx.structure import Metadata

if TYPE_CHECKING:
    from concurrent.futures import Executor

#: Names, or pairs of a name and its options.
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]


class InferenceSession:
    """Runs an .onnx model, with the interface of ONNX Runtime's class of this name.

    >>> session = InferenceSession("mnist.onnx")
    >>> (scores,) = session.run(None, {"Input3": np.zeros((1, 1, 28, 28), np.float32)})
    >>> scores.shape
    (1, 10)
    """

    def __init__(
        self,
        path_or_bytes: Given,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        # ONNX Runtime does not publish these five, but libraries read them.
        self._sess_options = options = own_options(sess_options)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}

        _check_providers(providers)
        self._trace = trace = (
            Trace(options.profile_file_prefix) if options.enable_profiling else None
        )
        self._profiling_start_time_ns = trace.start_ns if trace else 0
        with trace.span("session_initialization") if trace else contextlib.nullcontext():
            #: The `lanewise.Model` that runs, for its `profile`. A subclass may reuse the name.
            self.model = open_model(path_or_bytes, options)
        self._variants = Variants(self.model)
        self._all_outputs = [info.name for info in self.model.outputs]
        self._write_trace = weakref.finalize(self, trace.write) if trace else None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """No names stand for all the outputs."""
        variants, names = self._variants, output_names or self._all_outputs
        # The usual run has no time to look at its feed: a small model takes 2 µs.
        if run_options is None and not (self._trace or variants.are_in_use):
            try:
                if names == self._all_outputs:
                    return results_of(variants.plain, input_feed)
                results = variants.plain.run(input_feed, names)
                return [results[name] for name in names]
            except Error:
                pass  # The general way takes more, and otherwise raises ONNX Runtime's class.
        return self._results(names, _contents(input_feed), run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`. `error` is text, or empty."""
        names, feed = list(output_names or ()), dict(_contents(input_feed))
        with raising(InvalidArgument):  # As in ONNX Runtime, a missing input is told at once.
            in_order(feed, self._variants.taking(feed).inputs)

        def work() -> None:
            try:
                results, failure = self._results(names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error) or repr(error)
            try:
                callback(results, user_data, failure)
            except Exception:
                traceback.print_exc()  # Nobody waits for it.

        _executor(os.getpid()).submit(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = _contents(input_dict_ort_values)
        return [*map(OrtValue, self._results(output_names, feed, run_options))]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[devices.OrtDevice],
    ) -> None:
        """Writes into the values that `fetches` holds, or fills it if it is empty."""
        binding = IOBinding(self)
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        empty = [OrtValue(None)] * len(fetch_names)
        for name, value in zip(fetch_names, fetches or empty, strict=True):
            binding.bind_ortvalue_output(name, value)
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        try:
            if not iobinding.destinations:
                raise ArgumentError(f"no output is bound; the model has {self._all_outputs}")
            bound = iobinding.destinations
            iobinding.deliver(self._results(list(bound), iobinding.inputs, run_options, bound))
        except Error as error:
            raise as_kind(error, RuntimeError) from None

    def _results(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        destinations: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        if options is not None:
            _check_not_terminated(options)
        names = list(names) if isinstance(names, KeysView | Iterator) else names
        names = names or self._all_outputs
        wanted = None if names == self._all_outputs else names
        model = self._variants.plain
        try:
            model = self._variants.taking(feed)
            if trace := self._trace:
                with trace.span("model_run", model.profile(feed, wanted, repeats=1)):
                    results = model.run(feed, wanted)
            elif destinations and any(x is not None for x in destinations.values()):
                results = run_into(model, feed, destinations)
            else:
                results = model.run(feed, wanted)
        except Error as error:
            raise as_kind(error, *_kinds_of_failure(model, names, feed)) from None
        if options is not None:
            _check_not_terminated(options)
        return [results[name] for name in names]

    def end_profiling(self) -> str:
        """Writes the profile, and gives its file's name. That is empty if there is none."""
        self._trace = None
        return (self._write_trace and self._write_trace()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_inputs(self) -> list[NodeArg]:
        return [*map(node_arg, self._variants.plain.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(node_arg, self._variants.plain.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [*map(node_arg, self._variants.overridable)]

    _inputs_meta, _outputs_meta = property(get_inputs), property(get_outputs)

    def get_modelmeta(self) -> Metadata:
        return copy.deepcopy(self._variants.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _check_providers(providers)

    def get_provider_graph_assignment_info(self) -> list[devices.OrtEpAssignedSubgraph]:
        graph = parsed(files_of(self._variants.plain)[0]).graph
        nodes = (devices.OrtEpAssignedNode(x.name, x.domain, x.op_type) for x in graph.node)
        return [devices.OrtEpAssignedSubgraph(tuple(nodes))]

    def get_input_memory_infos(self) -> list[devices.OrtMemoryInfo]:
        return [devices.OrtMemoryInfo() for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[devices.OrtMemoryInfo]:
        return [devices.OrtMemoryInfo() for _ in self._all_outputs]

    def get_input_epdevices(self) -> list[devices.OrtEpDevice]:
        return [devices.OrtEpDevice() for _ in self.get_inputs()]

    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def get_tuning_results(self) -> list[Any]:
        return []

    def _for_other_providers(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: it concerns providers other than the CPU's."""

    disable_fallback = enable_fallback = release_captured_graph = _for_other_providers
    set_ep_dynamic_options = set_tuning_results = _for_other_providers


def _contents(feed: Mapping[str, Any]) -> Mapping[str, Any]:
    """With what each `OrtValue` holds. An entry of None counts as left out."""
    if not isinstance(feed, Mapping):
        error = ArgumentError(f"the inputs must be a dict, but are a {type(feed).__name__}")
        raise as_kind(error, TypeError)
    for value in feed.values():
        if type(value) is not np.ndarray:
            pairs = ((name, content_of(value)) for name, value in feed.items())
            return {name: content for name, content in pairs if content is not None}
    return feed


def _check_providers(providers: Providers | None) -> None:
    """As in ONNX Runtime, one that is not available is passed over with a warning."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple | list) and provider else provider
        if not isinstance(name, str):
            raise ArgumentError(f"a provider is a name or (name, options), not {provider!r}")
        if name != PROVIDER:
            warnings.warn(f"{name!r} is not available: the model runs on the CPU", stacklevel=3)


def _check_not_terminated(options: RunOptions) -> None:
    if options.terminate:
        raise as_kind(ArgumentError("the run is given up: run_options.terminate is set"), Fail)


def _kinds_of_failure(
    model: Model, names: Sequence[str], feed: Mapping[str, Any]
) -> tuple[type[Exception], ...]:
    """Once a call has passed its checks, ONNX Runtime's class depends on the node that fails."""
    with contextlib.suppress(ArgumentError):
        checked_inputs(in_order(feed, model.inputs), model.inputs)
        if {x.name for x in model.outputs}.issuperset(map(str, names)):
            return Fail, InvalidArgument, RuntimeException
    return (InvalidArgument,)


@cache
def _executor(process: int) -> "Executor":
    """One for each process, since a fork leaves the threads behind."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), "lanewise-run")
