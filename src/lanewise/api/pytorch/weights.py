"""Packs a graph's weights as constants, and notices when they have changed."""

import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lanewise.api.model import Model

#: A tensor is compared in full up to this size, and beyond that at about so many places.
_WHOLE_BYTES, _SAMPLES = 256 << 10, 1024
#: A weight that has twice changed within so few calls is not worth packing.
_FEW_CALLS = 4

#: Makes the model in which the given arguments are constants.
Build = Callable[[Mapping[int, Any]], Model]


class _Watch:
    """PyTorch counts a tensor's writes, but not those through `.data` or NumPy. So its contents
    are compared as well."""

    def __init__(self, tensor: Any, is_thorough: bool) -> None:
        self._counts = not tensor.is_inference()
        self._stamp = self._stamp_of(tensor)
        bits = tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
        # This view also keeps the memory, so that no other tensor gets its address.
        array = np.from_dlpack(bits.detach())
        array = array.transpose(np.argsort(array.strides)[::-1])
        if array.nbytes > _WHOLE_BYTES and array.flags.c_contiguous and self._counts:
            # An odd step goes through the columns of a matrix as well as its rows.
            array = array if is_thorough else array.reshape(-1)[:: array.size // _SAMPLES | 1]
        self._array, self._contents = array, array.tobytes()
        self._is_dense = array.flags.c_contiguous

    def _stamp_of(self, tensor: Any) -> tuple[int, int]:
        return tensor.data_ptr(), self._counts and tensor._version

    def holds_for(self, tensor: Any) -> bool:
        return self._stamp_of(tensor) == self._stamp and self._contents.startswith(
            self._array if self._is_dense else self._array.tobytes()  # type: ignore[arg-type]
        )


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

    def __init__(
        self, positions: Sequence[int], arguments: Sequence[Any], is_thorough: bool
    ) -> None:
        self._positions, self._is_thorough = positions, is_thorough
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
        watches = {at: _Watch(x, self._is_thorough) for at, x in constants.items()}
        return _Instance(build(constants), watches, strikes)


def _forget(owner: Callable[[], Weights | None], key: tuple[int, ...]) -> None:
    if weights := owner():
        weights._instances.pop(key, None)
