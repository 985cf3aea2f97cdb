"""Packs a graph's weights as constants, and notices when they have changed."""

import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from lanewise.api.backends import compile
from lanewise.api.model import Model
from lanewise.graph import Builder, NDArray, Tensor
from lanewise.graph.dims import symbol
from lanewise.graph.tensor import U8, U32
from lanewise.lang.host import find_target
from lanewise.ops.checksum import WORDS, Checksum
from lanewise.runtime.machine import Machine

#: A tensor of fewer bytes is compared with a copy, and not by its checksum.
_LEAST_SUMMED = 16 << 10
#: A weight that has twice changed within so few calls is not worth packing.
_FEW_CALLS = 4

#: Makes the model in which the given arguments are constants.
Build = Callable[[Mapping[int, Any]], Model]


@cache
def _checksum(threads: int) -> Callable[[Sequence[NDArray]], list[NDArray]]:
    b, words = Builder(), Tensor((symbol("rows"), WORDS), U32)
    graph = b.finish([words], [b.apply(Checksum(), words)])
    return compile(graph, Machine(find_target(None), threads)).run


class _Watch:
    """PyTorch counts a tensor's writes, but not those through `.data` or NumPy, and none in
    inference mode. So unless the counts are trusted, the contents are compared as well."""

    def __init__(self, tensor: Any, compares: bool) -> None:
        self._has_count = not tensor.is_inference()
        self._stamp = self._stamp_of(tensor)
        bits = tensor.detach()
        # This view also keeps the memory, so that no other tensor gets its address.
        array = np.from_dlpack(bits.view(torch.int16) if bits.dtype == torch.bfloat16 else bits)
        self._rest, self._words = array.transpose(np.argsort(array.strides)[::-1]), None
        if array.nbytes >= _LEAST_SUMMED and self._rest.flags.c_contiguous:
            memory = self._rest.reshape(-1).view(U8)
            words, self._rest = np.split(memory, [len(memory) - len(memory) % (4 * WORDS)])
            self._words = words.view(U32).reshape(-1, WORDS)
        self._contents = self._summary() if compares or not self._has_count else None

    def holds_for(self, tensor: Any) -> bool:
        is_same = self._stamp_of(tensor) == self._stamp
        return is_same and (self._contents is None or self._summary() == self._contents)

    def _stamp_of(self, tensor: Any) -> tuple[int, int]:
        return tensor.data_ptr(), self._has_count and tensor._version

    def _summary(self) -> bytes:
        if self._words is None:
            return self._rest.tobytes()
        (sums,) = _checksum(torch.get_num_threads())([self._words])
        return sums.tobytes() + self._rest.tobytes()


@dataclass
class _Instance:
    """A model for one module's weights."""

    model: Model
    #: By the position of each argument that is a constant of the model.
    watches: Mapping[int, _Watch]
    #: How often each has changed soon after it was packed.
    strikes: Counter[int]
    calls: int = 0


class Weights:
    """Dynamo uses one graph for all modules of a kind, so each gets a model of its own."""

    def __init__(self, positions: Sequence[int], arguments: Sequence[Any], compares: bool) -> None:
        self._positions, self._compares = positions, compares
        self._parameters = [at for at in positions if isinstance(arguments[at], torch.nn.Parameter)]
        self._instances: dict[tuple[int, ...], _Instance] = {}

    def model_for(self, arguments: Sequence[Any], build: Build) -> Model:
        key = tuple([id(arguments[at]) for at in self._parameters])
        if (instance := self._instances.get(key)) is None:
            for at in self._parameters:
                weakref.finalize(arguments[at], _forget, weakref.ref(self), key)
            instance = self._instances[key] = self._packed(arguments, build, Counter())
        elif changed := [
            at for at, x in instance.watches.items() if not x.holds_for(arguments[at])
        ]:
            strikes = instance.strikes + Counter(changed if instance.calls <= _FEW_CALLS else ())
            instance = self._instances[key] = self._packed(arguments, build, strikes)
        instance.calls += 1
        return instance.model

    def _packed(self, arguments: Sequence[Any], build: Build, strikes: Counter[int]) -> _Instance:
        constants = {at: arguments[at] for at in self._positions if strikes[at] < 2}
        watches = {at: _Watch(x, self._compares) for at, x in constants.items()}
        return _Instance(build(constants), watches, strikes)


def _forget(owner: Callable[[], Weights | None], key: tuple[int, ...]) -> None:
    if weights := owner():
        weights._instances.pop(key, None)
