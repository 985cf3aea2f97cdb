"""What generated code needs in order to be a CPython builtin that takes NumPy arrays."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from lanewise.graph import NDArray
from lanewise.graph.tensor import I64
from lanewise.lang import Array, Size
from lanewise.lang.system import Record, Words, call, words
from lanewise.llvm.code import Routine
from lanewise.llvm.compiler import keep_forever

#: Threads may then be in a builtin at the same time, even where it has not released the GIL.
_IS_FREE_THREADED = "free-threading" in sys.version
#: An object's header is larger there. It ends with the type, and only Python touches the rest.
_HEADER = object.__basicsize__

#: The start of NumPy's `PyArrayObject_fields`, whose layout is part of its ABI.
ARRAY = np.dtype(
    {
        "names": ["type", "data", "rank", "shape", "strides", "base", "dtype", "flags"],
        "formats": ["i8", "i8", "i4", "i8", "i8", "i8", "i8", "i4"],
        "offsets": [_HEADER - 8, *range(_HEADER, _HEADER + 56, 8)],
    }
)
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400

_PYTHON_FUNCTIONS = """
    Py_IncRef Py_DecRef PyTuple_New PyTuple_SetItem PyList_Size PyList_GetItem PyLong_FromLongLong
    PyFloat_AsDouble PyObject_CallOneArg PyObject_Vectorcall PyEval_SaveThread PyEval_RestoreThread
    PyErr_CheckSignals PyErr_Clear PyErr_Occurred PyList_New PyList_SetItem
    PyLong_AsLongLongAndOverflow PyContextVar_Get
    PyThread_start_new_thread PyThread_acquire_lock PyThread_release_lock
"""
if _IS_FREE_THREADED:
    _PYTHON_FUNCTIONS += "PyCriticalSection_Begin PyCriticalSection_End"
#: Positions in NumPy's table of C functions.
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x2


def _python(name: str, result: Any, *arguments: Any) -> Any:
    """A function of Python's C interface, with a prototype that no other package shares."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def imports() -> dict[str, int]:
    """The functions that a routine may call by name."""
    found = {name: _address(ctypes.pythonapi[name]) for name in _PYTHON_FUNCTIONS.split()}
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    pointer = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = ctypes.cast(pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    found |= {name: table[position] for name, position in _NUMPY_FUNCTIONS.items()}
    if sys.platform == "win32":
        found["yield_thread"] = _address(ctypes.windll.kernel32.SwitchToThread)
    else:
        found["yield_thread"] = _address(ctypes.CDLL(None).sched_yield)
    return found


def new_lock() -> int:
    """A native lock that is already held, so that the first thread to ask for it waits."""
    lock: int = _python("PyThread_allocate_lock", ctypes.c_void_p)()
    _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
    return lock


def address_of(array: NDArray) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def builtin_maker(
    body: Callable[..., None], name: str, doc: str | None = None
) -> Callable[..., Callable[..., Any]]:
    """Compiles `body(self, arguments, count[, keywords])`, a `METH_FASTCALL` function.

    The result makes builtins of it: it takes any objects, which the builtin keeps alive and sees
    as `held(self)`.
    """
    layout = f"{_HEADER},{tuple.__basicsize__}"
    address = Routine(body, layout).load_forever(imports())
    flags = _METH_FASTCALL | (_METH_KEYWORDS if body.__code__.co_argcount == 4 else 0)
    definition = keep_forever(_MethodDef(name.encode(), address, flags, doc and doc.encode()))
    new = _python(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return lambda *objects: new(ctypes.addressof(definition), objects, None)


def held(self: Size) -> Words:
    """The items of a tuple, such as the objects that a builtin was made with."""
    return words(self + tuple.__basicsize__)


@contextmanager
def critical_section(value: Size) -> Iterator[None]:
    """Keeps other threads from changing a list, as the GIL does. The block must run to its end."""
    if not _IS_FREE_THREADED:
        yield
        return
    section = Array.on_stack((2,), I64).address  # A `PyCriticalSection` is two pointers.
    call("PyCriticalSection_Begin", section, value)
    yield
    call("PyCriticalSection_End", section)


def tuple_length(value: Size) -> Size:
    return words(value + _HEADER)[0]


def array_fields(array: Size) -> Record:
    return Record(array, ARRAY)
