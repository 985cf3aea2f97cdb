"""A model's executables: normally one, whatever the sizes of its inputs.

Each path is more general than the one before, and runs where that one's assumptions fail: the graph
for open sizes, a graph for the exact shapes, and the model step by step.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.api.backends import compile
from lanewise.base.errors import ArgumentError, LimitError, ModelError, UnsupportedError
from lanewise.base.forking import no_fork
from lanewise.base.recent import Recent
from lanewise.graph import Dim, Graph, NDArray, OpenSizeError, Source, Tensor, TensorInfo
from lanewise.graph.dims import symbol
from lanewise.lang.host import WEBGPU
from lanewise.runtime.cpython.calls import Form
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.plans import PlanCache
from lanewise.runtime.specialiser import Found, Specialiser, fitting
from lanewise.runtime.stepwise import Stepwise

Shapes = tuple[tuple[int, ...], ...]
#: The names of the tensors to return, or None for the model's own outputs.
Wanted = tuple[str, ...] | None

_KEPT_EXECUTABLES = 12
_MOST_NAMED = 3
#: The open sizes that a plan is tuned for.
_PICTURE_SIDE, _LENGTH = 384, 128


class Choice(tuple[object, ...]):
    """What tells a model's executables apart, besides the shapes and types of their inputs: what is
    wanted, and the bytes of each steering input. No input can be mistaken for one."""

    @staticmethod
    def of(wanted: Wanted, steering: Sequence[object]) -> "Choice":
        if not (wanted or steering):
            return NO_CHOICE
        return Choice((wanted, *[x.tobytes() for x in steering if type(x) is np.ndarray]))


NO_CHOICE = Choice()


class Engine:
    def __init__(self, source: Source, machine: Machine, plans: PlanCache | None = None) -> None:
        self.source = source
        self._plans = plans
        self._unranked = [at for at, info in enumerate(source.inputs) if info.any_rank]
        self.machine = machine
        #: It takes the inputs. If there is a `Choice` or a state, the `Choice` follows, and then
        #: the states' keys and arrays.
        self.specialiser = Specialiser(_KEPT_EXECUTABLES)
        self._stepwise: Recent[Stepwise] = Recent(_KEPT_EXECUTABLES)
        #: What was wanted of the model when not even exact shapes gave a graph.
        self._without_graph: set[Wanted] = set()
        self._warned: set[str] = set()

    def general(
        self, wanted: Wanted = None, steering: Sequence[NDArray] = (), shapes: Shapes = ()
    ) -> Executable | None:
        """The executable for all sizes, unless the model's shape arithmetic needs to know them.

        `shapes` give just their ranks, to the inputs for which the model leaves that open.
        """
        if self._unranked and not shapes:
            return None
        ranks = {at: len(shapes[at]) for at in self._unranked}

        def build() -> Executable | None:
            inputs = [
                open_tensor(at, replace(info, shape=(None,) * ranks[at]) if at in ranks else info)
                for at, info in enumerate(self.source.inputs)
            ]
            try:
                return self._build(inputs, wanted, steering)
            except OpenSizeError:
                return None
            except ModelError:
                if ranks:  # The caller's rank may be at fault, which exact shapes will say.
                    return None
                raise

        key = ("general", wanted, *ranks.values(), *map(_key, steering))
        return self.specialiser.get(key, lambda: self._planned(key, wanted, build))

    def find(
        self, shapes: Shapes, wanted: Wanted = None, steering: Sequence[NDArray] = ()
    ) -> Found:
        """The executable for these shapes of the inputs, and its sizes.

        The shapes need not be those that the model declares. `steering` holds the values of the
        inputs that `Source.steering` lists.
        """
        found = fitting(self.general(wanted, steering, shapes), shapes)
        found = found or (self._exact(shapes, wanted, steering) or self._step_by_step(wanted), {})
        if isinstance(found[0], Stepwise) and self.machine.target == WEBGPU:
            raise UnsupportedError("target 'gpu' has no kernels for shapes that depend on data")
        self._admit(found[0], Choice.of(wanted, steering))
        return found

    def find_general(self, wanted: Wanted) -> Executable | None:
        """As `find`, but before any shapes are known, so that not even the first run needs it."""
        if executable := self.general(wanted):
            self._admit(executable, Choice.of(wanted, ()))
        return executable

    def _admit(self, executable: Executable, choice: Choice) -> None:
        """Has native code run it from now on, for the inputs that it fits."""
        form: tuple[object, ...] = (np.ndarray,) * len(self.source.inputs)
        if choice or executable.initial_states:
            form += (choice,)
        if executable.initial_states:
            form += (executable.state_keys,)
        self.specialiser.admit(executable, Form(form, may_spoil_out=True))

    def _exact(
        self, shapes: Shapes, wanted: Wanted, steering: Sequence[NDArray]
    ) -> Executable | None:
        def build() -> Executable | None:
            infos = self.source.inputs
            inputs = [Tensor(shape, x.dtype) for shape, x in zip(shapes, infos, strict=True)]
            try:
                return self._build(inputs, wanted, steering)
            except OpenSizeError:
                return None
            except LimitError:
                raise
            except ModelError as error:
                given = ", ".join(f"{x.name!r} {s}" for x, s in zip(infos, shapes, strict=True))
                raise ArgumentError(f"the model can't run on {given}: {error}") from None

        if wanted in self._without_graph:
            return None
        key = ("exact", shapes, wanted, *map(_key, steering))
        executable = self.specialiser.get(key, lambda: self._planned(key, wanted, build))
        if executable is None:
            self._without_graph.add(wanted)
        return executable

    @no_fork()
    def _planned(
        self, key: tuple[object, ...], wanted: Wanted, build: Callable[[], Executable | None]
    ) -> Executable | None:
        executable = self._plans.get(key, self.machine, build) if self._plans else build()
        if executable:
            executable.otherwise = self._step_by_step(wanted)
            self.warn_of(executable.on_reference)
        return executable

    def warn_of(self, nodes: Sequence[str]) -> None:
        """Says, once for each, that these nodes run on `onnx.reference`."""
        if new := [name for name in dict.fromkeys(nodes) if name not in self._warned]:
            self._warned.update(new)
            more = f" and {len(new) - _MOST_NAMED} more nodes" * (len(new) > _MOST_NAMED)
            warnings.warn(
                f"this model runs {', '.join(new[:_MOST_NAMED])}{more} on onnx.reference, which is "
                "slow: `lanewise profile` shows each step, and fallback=False refuses such a model",
                RuntimeWarning,
                stacklevel=1,
            )

    def _step_by_step(self, wanted: Wanted) -> Stepwise:
        own = partial(compile, machine=self.machine)
        return self._stepwise.get(wanted, lambda: Stepwise(self.source, wanted, own))

    def _build(
        self, inputs: list[Tensor], wanted: Wanted, steering: Sequence[NDArray]
    ) -> Executable:
        values = dict(zip(self.source.steering, steering, strict=True))
        return compile(steered(self.source, inputs, values, wanted), self.machine)


def steered(
    source: Source, inputs: list[Tensor], values: Mapping[int, NDArray], wanted: Wanted = None
) -> Graph:
    """The graph for these values of the inputs at some positions."""
    for at, value in values.items():
        inputs[at] = Tensor(value.shape, inputs[at].dtype, value.astype(inputs[at].dtype))
    # Such an input is a constant inside, and an input that nothing reads outside.
    ports = tuple(x if x.value is None else replace(x, value=None) for x in inputs)
    return replace(source.graph(inputs, wanted), inputs=ports)


def _key(value: NDArray) -> tuple[object, ...]:
    return value.shape, *value.ravel().tolist()


def open_tensor(position: int, info: TensorInfo) -> Tensor:
    def dim(axis: int, size: int | str | None) -> Dim:
        if isinstance(size, int):
            return size
        # A file's own name could read as an expression, or as one of our names.
        name = f"input{position}[{axis}]" if size is None else repr(size)
        is_batch = axis == 0 and len(info.shape) > 1
        return symbol(name, 1 if is_batch else _PICTURE_SIDE if len(info.shape) == 4 else _LENGTH)

    return Tensor(tuple(dim(*entry) for entry in enumerate(info.shape)), info.dtype)
