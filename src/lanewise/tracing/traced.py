"""The value that a traced function gets in place of an array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import DType, NDArray, Tensor
from lanewise.graph.dims import fixed, is_fixed
from lanewise.graph.tensor import OnDevice
from lanewise.ops import shapes
from lanewise.ops.casts import cast
from lanewise.tracing import spellings
from lanewise.tracing.aliasing import Memory, Region
from lanewise.tracing.arrays import as_array
from lanewise.tracing.numbers import Typing, as_arrays
from lanewise.tracing.parameters import axes_or_all, flag, integer, integers, number_type
from lanewise.tracing.promotion import TYPINGS, UFUNCS, compute
from lanewise.tracing.recording import Build, Recording


def record(build: Build, *operands: Any, typing: Typing = as_arrays, **attributes: Any) -> Any:
    """Applies an operator to operands of which at least one is traced. The rest are constants.

    The result is a traced value, or a tuple of them if `build` returns a sequence.
    """
    recording, *others = {x.recording for x in operands if isinstance(x, Traced)}
    if others or recording.is_finished:
        raise ArgumentError(
            "a traced value is used outside the call that made it: return it from the traced "
            "function instead of storing it"
        )
    if any(isinstance(x, OnDevice) for x in operands):
        raise ArgumentError(
            "a traced function can't keep an array on the GPU as a constant: pass it as an "
            "argument, or fetch it with numpy.asarray"
        )
    given = typing([x.read() if isinstance(x, Traced) else x for x in operands])
    tensors = [recording.capture(x) if isinstance(x, np.ndarray) else x for x in given]
    results = recording.apply(build, tensors, attributes)
    if isinstance(results, Tensor):
        return Traced(recording, results)
    return tuple(Traced(recording, result) for result in results)


def as_operand(value: Any, name: str = "an operand") -> Any:
    """A traced value or an array on the GPU as it is, and anything else as NumPy's array."""
    return value if isinstance(value, Traced | OnDevice) else as_array(value, name)


def _forward(ufunc: np.ufunc) -> Callable[..., Traced]:
    return lambda *operands: _apply_ufunc(ufunc, *operands)


def _reflected(ufunc: np.ufunc) -> Callable[[Traced, Any], Traced]:
    return lambda self, other: _apply_ufunc(ufunc, other, self)


def _apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    if any(x is None for x in operands):
        raise ArgumentError(f"{ufunc.__name__} takes arrays and numbers, but got None")
    if ufunc is np.matmul:
        return record(spellings.product, *operands)._or_scalar()
    typing = TYPINGS.get(ufunc, as_arrays)
    return record(compute, *operands, typing=typing, op=UFUNCS[ufunc])._or_scalar()


def _in_place(ufunc: np.ufunc) -> Callable[[Traced, Any], Traced]:
    return lambda self, other: self._assign(_apply_ufunc(ufunc, self, other))


def _binary(ufunc: np.ufunc) -> tuple[Callable[..., Traced], ...]:
    return _forward(ufunc), _reflected(ufunc), _in_place(ufunc)


def _reducing(kind: str) -> Callable[..., Traced]:
    def method(self: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
        axes, keep = axes_or_all(axis), flag(keepdims, "keepdims")
        return self._then(spellings.reduction, kind=kind, axes=axes, keep=keep)._or_scalar()

    return method


def _finding(kind: str) -> Callable[..., Traced]:
    def method(self: Traced, axis: int | None = None, keepdims: bool = False) -> Traced:
        axis, keep = None if axis is None else integer(axis, "axis"), flag(keepdims, "keepdims")
        return self._then(spellings.arg_extreme, kind=kind, axis=axis, keep=keep)._or_scalar()

    return method


class Traced:
    """Stands for an array whose shape and type are known, and whose values are not yet."""

    def __init__(self, recording: Recording, tensor: Tensor, region: Region | None = None) -> None:
        self.recording = recording
        self.tensor = tensor
        self._region = region or Region(Memory(tensor.shape))
        #: Whether NumPy would give a number here, which `+=` replaces and does not change.
        self._is_scalar = False

    def read(self) -> Tensor:
        """Its tensor, unless a change by way of another view has made that stale."""
        if missed := self._region.missed_writes():
            self.recording.depends_on_sizes = True  # On other sizes they may overlap.
            if any(map(self._region.overlaps, missed)):
                raise ArgumentError(
                    f"{self} shares memory with a view that has since been changed in place, "
                    "which tracing can't follow: write `a = a + b`, not `a += b`"
                )
            self._region.version += len(missed)
        return self.tensor

    def as_view_of(self, base: Traced, view: Callable[[NDArray], NDArray]) -> Traced:
        """Notes that NumPy would make this value as `view(base)`, over the same memory."""
        if not base._is_scalar:
            self._region = base._region.viewed(view)
        return self

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def ndim(self) -> int:
        return self.tensor.rank

    @property
    def shape(self) -> tuple[int, ...]:
        if not is_fixed(self.tensor.shape):
            raise ArgumentError("the shape of this traced value depends on the data")
        self.recording.depends_on_sizes = True
        return fixed(self.tensor.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentError("a traced value of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return iter([self[index] for index in range(len(self))])

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.tensor.shape)}>"

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __eq__: Any = _forward(np.equal)
    __ne__: Any = _forward(np.not_equal)
    __neg__, __abs__, __invert__ = _forward(np.negative), _forward(np.absolute), _forward(np.invert)

    sum, mean, prod = _reducing("sum"), _reducing("mean"), _reducing("product")
    max, min, any, all = _reducing("max"), _reducing("min"), _reducing("any"), _reducing("all")
    argmax, argmin = _finding("max"), _finding("min")

    def __pos__(self) -> Traced:
        return self.copy()._or_scalar()

    def copy(self) -> Traced:
        return self.astype(self.dtype)

    def astype(self, dtype: Any) -> Traced:
        result = self._then(cast, dtype=number_type(dtype))
        return result._or_scalar() if self._is_scalar else result

    def reshape(self, *shape: Any) -> Traced:
        sizes = integers(_listed(shape), "the shape", least=-1)
        return self._then(shapes.reshape, shape=sizes).as_view_of(self, lambda x: x.reshape(sizes))

    def ravel(self) -> Traced:
        return self.reshape(-1)

    def flatten(self) -> Traced:
        return self.ravel().copy()

    def squeeze(self, axis: Any = None) -> Traced:
        ones = [at for at, size in enumerate(self.shape) if size == 1] if axis is None else axis
        axes = integers(ones, "axis")
        return self._then(shapes.squeeze, axes=axes).as_view_of(self, lambda x: x.squeeze(axes))

    def transpose(self, *order: Any) -> Traced:
        given = axes_or_all(_listed(order), "the order") if order else None
        result = self._then(spellings.permute, order=given)
        return result.as_view_of(self, lambda x: x.transpose(given))

    def swapaxes(self, first: int, second: int) -> Traced:
        result = self._then(spellings.swap_axes, axes=integers((first, second), "the axes"))
        return result.as_view_of(self, lambda x: x.swapaxes(first, second))

    @property
    def T(self) -> Traced:  # noqa: N802 - NumPy's name.
        return self.transpose()

    @property
    def mT(self) -> Traced:  # noqa: N802 - NumPy's name.
        return self.swapaxes(-1, -2)

    def __getitem__(self, key: Any) -> Traced:
        parts = key if isinstance(key, tuple) else (key,)
        arrays = [as_operand(x) for x in parts if _is_indices(x)]
        plain = tuple(spellings.INDICES if _is_indices(x) else _plain_part(x) for x in parts)
        indices = arrays[0] if arrays else None
        # NumPy moves the picked axes to the front if an integer stands apart from the array.
        if len(arrays) > 1 or (arrays and int in map(type, plain)):
            raise ArgumentError(
                "a traced value takes one array of indices in a subscript, and no integer beside "
                "it: subscript in steps, as in x[0][indices]"
            )
        if indices is not None and indices.dtype.kind == "b":
            raise ArgumentError(
                "a mask would give a traced value a shape that depends on the data: "
                "use lw.where(mask, x, 0)"
            )
        result: Traced = record(spellings.subscript, self, indices, key=plain)
        if arrays or (not result.ndim and Ellipsis not in plain):
            return result._or_scalar()
        return result.as_view_of(self, operator.itemgetter(plain))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ArgumentError(
            "a traced value can't be changed in place: make a new one with lw.where or lw.concat"
        )

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            f"Python needs the truth of {self}, as for `if`, `while`, `and`, `or` or `max`. The "
            "function is traced once, before there are values, so it can't branch on them: use "
            "lw.where(condition, a, b), and & | ~ for logic. It may branch on shapes and types"
        )

    def _has_no_values(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(
            f"{self} has no values yet, so it can't become a number or a NumPy array: "
            "inside a traced function, compute with lanewise's operators"
        )

    __array__ = __float__ = __int__ = __index__ = __complex__ = item = tolist = _has_no_values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if "out" in options:
            raise ArgumentError(
                "a traced value can't be written into an array: write `a = a + x`, not `a += x`"
            )
        if method != "__call__" or options or (ufunc not in UFUNCS and ufunc is not np.matmul):
            self.__array_function__(ufunc, (), operands, options)
        return _apply_ufunc(ufunc, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        raise ArgumentError(
            f"this use of numpy.{function.__name__} can't be traced: inside a traced function, "
            "compute with lanewise's operators and the value's own methods"
        )

    def _assign(self, result: Traced) -> Traced:
        """Does `+=` and its like, so that every name of this value sees the change."""
        if self._is_scalar:
            return result
        if self._region.memory.is_argument:
            raise ArgumentError(
                "a traced function can't change an argument in place: write `x = x * 2`, not "
                "`x *= 2`, and pass `out=x` to the compiled function to have x overwritten"
            )
        fits = np.can_cast(result.dtype, self.dtype, "same_kind")
        if result.tensor.shape != self.tensor.shape or not fits:
            raise ArgumentError(
                f"{self} can't become {result} in place: write `a = a + b`, not `a += b`"
            )
        self.tensor = result.astype(self.dtype).tensor
        self._region.write()
        return self

    def _or_scalar(self) -> Traced:
        self._is_scalar = not self.ndim
        return self

    def _then(self, build: Build, **attributes: Any) -> Traced:
        result: Traced = record(build, self, **attributes)
        return result


def _listed(arguments: Sequence[Any]) -> Any:
    """NumPy's methods take `f(1, 2)` for `f((1, 2))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def _is_indices(part: Any) -> bool:
    return isinstance(part, Traced | list) or (isinstance(part, np.ndarray) and part.ndim > 0)


def _plain_part(part: Any) -> Any:
    if isinstance(part, slice):
        ends = (part.start, part.stop, part.step)
        return slice(*(x if x is None else integer(x, "a part of a slice") for x in ends))
    return part if part is None or part is Ellipsis else integer(part, "an index")
