"""Control flow: loops, branches and variables that exist at run time.

Python's own `for` and `if` run while tracing, so `range` unrolls. The loops here are generators
that trace their body and must run to their end: don't `break` or `return` out of one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lanewise.lang.emitter import code, target
from lanewise.lang.index import Condition, Index, Size, as_condition, as_index, as_scalar
from lanewise.lang.vec import Operand, Vec, alike

#: For each vector register. The innermost loop of a register tile that fills them all is shorter.
_LONG_BODY_LINES = 8


def loop(start: Size, stop: Size | None = None, step: Size = 1) -> Iterator[Size]:
    """As `range`, with a positive step. A loop that is known to run once or never is no loop."""
    if stop is None:
        start, stop = 0, start
    enters = start < stop
    if enters is False:
        return
    if (start + step >= stop) is True:
        with when(enters):
            yield start
        return
    out = code()
    body, done, position = out.fresh("loop"), out.fresh("done"), out.fresh("%i")
    first, end, before = as_scalar(start), as_scalar(stop), out.block
    out.do(f"br {as_condition(enters)}, label %{body}, label %{done}")
    out.start_block(body)
    phi_line = len(out.lines)
    out.do("")
    counter = out.fresh("%n")
    with out.region():
        yield Index({position: 1})
        following = out.value(f"add nsw i64 {counter}, {as_scalar(step).name}")
        again = out.value(f"icmp slt i64 {following}, {end.name}")
        out.do(f"br i1 {again}, label %{body}, label %{done}")
    # An `xor` with 0 hides the counter from LLVM's strength reduction, which takes half of the
    # compile time of a long body and gains nothing there.
    is_long = len(out.lines) - phi_line > _LONG_BODY_LINES * target().registers
    is_long |= target().has_unsigned_displacements  # It also forgets which sums can't wrap around.
    out.lines[phi_line] = (
        f"  {counter} = phi i64 [{first.name}, %{before}], [{following}, %{out.block}]\n"
        f"  {position} = {'xor' if is_long else 'add'} i64 {counter}, 0"
    )
    out.start_block(done)


@dataclass(frozen=True)
class Span:
    """`count` neighbouring positions."""

    start: Size
    count: int

    def __iter__(self) -> Iterator[Size]:
        return (self.start + offset for offset in range(self.count))


def spans(start: Size, stop: Size, size: int) -> Iterator[Span]:
    """Cuts a range into spans of `size`. What is left over comes as one smaller span if its length
    is known, and otherwise in halves, quarters and so on."""
    length = stop - start
    for position in loop(start, stop - size + 1, size):
        yield Span(position, size)
    left = length % size
    if isinstance(left, int):
        if left:
            yield Span(stop - left, left)
        return
    for bit in reversed(range((size - 1).bit_length())):
        with when(as_scalar(left) & 1 << bit > 0):
            yield Span(stop - left % (2 << bit), 1 << bit)


@contextmanager
def when(condition: Condition, *, rarely: bool = False) -> Iterator[None]:
    """Runs the body if a scalar condition holds. A `rarely` run body is laid out of the way."""
    if condition is True:
        yield
        return
    with either(condition, rarely=rarely) as otherwise:
        yield
        otherwise()


@contextmanager
def either(condition: Condition, *, rarely: bool = False) -> Iterator[Callable[[], None]]:
    """`if` and `else`: the body calls the function that it is given between its two arms."""
    out = code()
    then, other, done = out.fresh("then"), out.fresh("else"), out.fresh("endif")
    weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' if rarely else ""
    out.do(f"br {as_condition(condition)}, label %{then}, label %{other}{weights}")
    out.start_block(then)

    def otherwise() -> None:
        out.do(f"br label %{done}")
        out.start_block(other)
        out.forget_region()

    with out.region():
        yield otherwise
    out.do(f"br label %{done}")
    out.start_block(done)


@contextmanager
def forever() -> Iterator[Callable[[Condition], None]]:
    """Repeats the body, until it passes a true condition to the function that it is given."""
    out = code()
    body, done = out.fresh("again"), out.fresh("done")
    out.do(f"br label %{body}")
    out.start_block(body)

    def leave_if(condition: Condition) -> None:
        stay = out.fresh("stay")
        out.do(f"br {as_condition(condition)}, label %{done}, label %{stay}")
        out.start_block(stay)

    with out.region():
        yield leave_if
    out.do(f"br label %{body}")
    out.start_block(done)


def finish(result: Size = 0) -> None:
    """Returns from the function."""
    code().do(f"ret {as_scalar(result)}")
    code().start_block(code().fresh("unreachable"))


def materialised(x: Vec) -> Vec:
    """The register `x`, computed here and now.

    LLVM regroups a long sum of integers so that all its terms wait in registers at once.
    """
    if not target().register_class:
        return x
    text = f'call {x.type} asm sideeffect "", "={target().register_class},0"({x})'
    return Vec(code().value(text), x.dtype, x.width)


class Var:
    """A value that a loop or branch changes. It lives in a register."""

    def __init__(self, initial: Vec) -> None:
        self._like = initial
        self._slot = code().stack_slot(initial.type, 16)
        self.value = initial

    @property
    def value(self) -> Vec:
        like = self._like
        return Vec(code().value(f"load {like.type}, ptr {self._slot}"), like.dtype, like.width)

    @value.setter
    def value(self, new: Operand) -> None:
        typed, like = alike(new, self._like)
        if like.width != self._like.width:
            raise TypeError(f"{typed.width} lanes don't fit a variable of {self._like.width}")
        code().do(f"store {typed}, ptr {self._slot}")


class IndexVar:
    """An index that a loop or branch changes."""

    def __init__(self, initial: Size) -> None:
        self._var = Var(as_scalar(initial))

    @property
    def value(self) -> Size:
        return as_index(self._var.value)

    @value.setter
    def value(self, new: Size) -> None:
        self._var.value = as_scalar(new)
