"""What the runtime's own native code needs beyond kernels: records, atomics and calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.graph import DType
from lanewise.graph.tensor import BOOL, I64
from lanewise.lang.control import forever
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import Module, code, emitting
from lanewise.lang.index import Condition, Index, Size, as_index, as_scalar
from lanewise.lang.memory import Array
from lanewise.lang.vec import Vec, ir_type

_PAIR = "{i64, i1}"


@contextmanager
def function(module: Module, name: str, arity: int) -> Iterator[list[Size]]:
    """Traces a function of 64-bit words. It returns 0 unless it calls `finish`."""
    parameters = [f"%a{index}" for index in range(arity)]
    with emitting(module, name, parameters):
        yield [Index({parameter: 1}) for parameter in parameters]


def call(callee: str | Size, *arguments: Size, result: DType = I64) -> Size:
    """Calls a function of integers or pointers, by name or by address."""
    typed = [("i64", as_scalar(argument).name) for argument in arguments]
    if isinstance(callee, str):
        text = code().call_text(callee, ir_type(result), typed)
    else:
        text = f"call {ir_type(result)} {_pointer(callee)}({', '.join(map(' '.join, typed))})"
    return as_index(Vec(code().value(text), result, 1))


def words(address: Size) -> "Words":
    return Words(Array.at_address(address, I64, (0,)))


class Words:
    """A table of 64-bit words, read and written as indices."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, position: Size) -> Size:
        return as_index(self.array[position])

    def __setitem__(self, position: Size, value: Size) -> None:
        self.array[position] = as_scalar(value)


class Record:
    """A structure of integers, laid out by a NumPy type so that Python can fill it in."""

    def __init__(self, address: Size, layout: DType) -> None:
        self.address = address
        self._layout = layout

    def place(self, name: str) -> Size:
        """The address of a field."""
        offset: int = self._field(name)[1]
        return self.address + offset

    def __getitem__(self, name: str) -> Size:
        return as_index(self._scalar(name)[()])

    def __setitem__(self, name: str, value: Size) -> None:
        field = self._scalar(name)
        field[()] = convert(as_scalar(value), field.dtype)

    def _field(self, name: str) -> tuple[DType, int]:
        assert self._layout.fields is not None
        return self._layout.fields[name][:2]

    def _scalar(self, name: str) -> Array:
        return Array.at_address(self.place(name), self._field(name)[0], ())


def atomic_load(address: Size) -> Size:
    return Index({code().value(f"load atomic i64, ptr {_pointer(address)} seq_cst, align 8"): 1})


def atomic_store(address: Size, value: Size) -> None:
    """Whoever reads the value also sees every earlier write of this thread."""
    code().do(f"store atomic {as_scalar(value)}, ptr {_pointer(address)} release, align 8")


def atomic_add(address: Size, value: Size) -> Size:
    """Returns the value from before, as does `atomic_swap`."""
    return _read_and_change("add", address, value)


def atomic_swap(address: Size, value: Size) -> Size:
    return _read_and_change("xchg", address, value)


def atomic_replace(address: Size, old: Size, new: Size) -> Vec:
    """Writes `new` if the word is `old`, and says whether it was."""
    operands = f"ptr {_pointer(address)}, {as_scalar(old)}, {as_scalar(new)}"
    pair = code().value(f"cmpxchg {operands} seq_cst seq_cst")
    return Vec(code().value(f"extractvalue {_PAIR} {pair}, 1"), BOOL, 1)


def checked(operation: str, a: Size, b: Size) -> tuple[Size, Vec]:
    """The result of "add" or "mul", and whether it has wrapped around."""
    operands = [("i64", as_scalar(x).name) for x in (a, b)]
    pair = code().pure(code().call_text(f"llvm.s{operation}.with.overflow.i64", _PAIR, operands))
    result, overflows = (code().pure(f"extractvalue {_PAIR} {pair}, {at}") for at in (0, 1))
    return Index({result: 1}), Vec(overflows, BOOL, 1)


@contextmanager
def block() -> Iterator[Callable[[Condition], None]]:
    """Runs the body once, or until it passes a true condition to the function that it is given."""
    with forever() as leave_if:
        yield leave_if
        leave_if(True)


def finish_streaming() -> None:
    """Orders streaming stores before whatever follows."""
    code().do("fence seq_cst")


def clock() -> Size:
    """A counter that ticks at a steady, unknown rate: `rdtsc`, or ARM's virtual timer."""
    return Index({code().value(code().call_text("llvm.readcyclecounter", "i64", [])): 1})


def _read_and_change(how: str, address: Size, value: Size) -> Size:
    text = f"atomicrmw {how} ptr {_pointer(address)}, {as_scalar(value)} seq_cst"
    return Index({code().value(text): 1})


def _pointer(address: Size) -> str:
    return code().pure(f"inttoptr {as_scalar(address)} to ptr")
