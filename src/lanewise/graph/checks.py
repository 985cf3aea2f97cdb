"""What a shape rule may ask of its operands."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lanewise.base.errors import ArgumentError
from lanewise.graph.dims import Dim, Expr, Shape, bounds, evaluate, symbol, symbols_in
from lanewise.graph.tensor import DType, Tensor

_unknown_numbers = itertools.count()


class SizeError(ArgumentError):
    """The sizes at hand break an assumption of this graph. A more general path may take them."""

    def __init__(self, message: str, origin: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        #: The file's operators that made the assumption.
        self.origin = origin


@dataclass(frozen=True)
class Requirement:
    """An assumption about open sizes: `excess` is zero if `exact`, and otherwise not negative."""

    excess: Expr
    exact: bool
    message: str
    origin: tuple[str, ...] = ()
    #: Whether it chose among several shapes, each of which would be right for some sizes.
    is_guess: bool = False

    def holds(self, sizes: Mapping[str, int]) -> bool:
        excess = evaluate(self.excess, sizes)
        return excess == 0 if self.exact else excess >= 0


def require_all(requirements: Iterable[Requirement], sizes: Mapping[str, int]) -> None:
    """Checks those whose sizes are known by now."""
    for requirement in requirements:
        if requirement.excess.symbols <= sizes.keys() and not requirement.holds(sizes):
            where = ", ".join(f"{x} = {sizes[x]}" for x in sorted(requirement.excess.symbols))
            raise SizeError(f"{requirement.message}, where {where}", requirement.origin)


def depends_on_data(*dims: Dim) -> bool:
    """Such sizes come too late to choose another graph by, so a wrong guess at them costs more."""
    return any(name.startswith("?") for name in symbols_in(dims))


class Checks:
    """Raises `ArgumentError` for what is wrong now, and notes what depends on open sizes."""

    def __init__(self) -> None:
        self.requirements: dict[tuple[Expr, bool], Requirement] = {}
        self.unknowns: list[str] = []
        #: Given to the requirements that are noted from now on.
        self.origin: tuple[str, ...] = ()

    def that(self, condition: bool, message: str) -> None:
        if not condition:
            raise ArgumentError(message)

    def equal(self, a: Dim, b: Dim, what: str, *, is_guess: bool = False) -> Dim:
        """Requires that two sizes agree, and returns the simpler."""
        if a != b:
            self._require(a - b, True, f"{what} must be equal, but are {a} and {b}", is_guess)
        return min(a, b, key=lambda dim: len(repr(dim)) if isinstance(dim, Expr) else 0)

    def at_least(self, a: Dim, b: Dim, what: str) -> None:
        if bounds(a - b)[0] < 0:
            self._require(a - b, False, f"{what} must be at least {b}, but is {a}")

    def guess(self, a: Dim, b: Dim, what: str) -> None:
        """Takes `a` to be at least `b`, although the operator has a result where it is not."""
        if bounds(a - b)[0] < 0:
            self._require(a - b, False, f"{what} was taken to be at least {b}, but is {a}", True)

    def same_shape(self, a: Shape, b: Shape, what: str) -> Shape:
        self.that(len(a) == len(b), f"{what} must have one rank, but have shapes {a} and {b}")
        return tuple(self.equal(x, y, f"{what} {a} and {b}") for x, y in zip(a, b, strict=True))

    def broadcast(self, *shapes: Shape) -> Shape:
        """NumPy's rule. Two different open sizes are guessed to be equal, not to be 1."""
        result: list[Dim] = []
        for dims in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
            first, *others = [dim for dim in dims if dim != 1] or [1]
            for dim in others:
                if dim != first:
                    listed = " and ".join(map(str, shapes))
                    what = f"to broadcast {listed}, sizes other than 1"
                    first = self.equal(
                        first, dim, what, is_guess=not any(isinstance(x, int) for x in (first, dim))
                    )
            result.append(first)
        return tuple(result[::-1])

    def axis(self, axis: int, tensor: Tensor) -> None:
        """Operators take axes from 0: whoever builds the graph resolves negative ones."""
        self.that(0 <= axis < tensor.rank, f"axis {axis} is outside the shape {tensor.shape}")

    def same_type(self, *tensors: Tensor, kinds: str | None = None) -> DType:
        """The one type of `tensors`, which is of one of NumPy's `kinds` if those are given."""
        dtype = tensors[0].dtype
        if any(tensor.dtype != dtype for tensor in tensors):
            listed = " and ".join(str(tensor.dtype) for tensor in tensors)
            raise ArgumentError(f"the operands must have one type, but are {listed}")
        if kinds is not None and dtype.kind not in kinds:
            names = {"f": "float", "i": "signed", "u": "unsigned", "b": "bool", "c": "complex"}
            expected = " or ".join(names[kind] for kind in kinds)
            raise ArgumentError(f"the operands must be of a {expected} type, but are {dtype}")
        return dtype

    def pinned(self, dim: Dim) -> Dim:
        """The number that `dim` is required to equal, or else `dim`."""
        zeros = (excess for excess, exact in self.requirements if exact)
        equals = (each for zero in zeros for each in (dim - zero, dim + zero))
        return next((each for each in equals if isinstance(each, int)), dim)

    def unknown(self) -> Expr:
        """A size that depends on data. It is read from the result's shape once the node has run."""
        self.unknowns.append(f"?{next(_unknown_numbers)}")
        return symbol(self.unknowns[-1])

    def note(self, requirement: Requirement) -> None:
        key = requirement.excess, requirement.exact
        if requirement.is_guess > self.requirements.setdefault(key, requirement).is_guess:
            self.requirements[key] = requirement

    def _require(self, excess: Dim, exact: bool, message: str, is_guess: bool = False) -> None:
        if not isinstance(excess, Expr):
            raise ArgumentError(message)
        self.note(Requirement(excess, exact, message, self.origin, is_guess))
