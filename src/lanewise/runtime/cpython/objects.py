"""What makes generated code a CPython builtin that takes NumPy arrays, and CPython a `Host`."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from lanewise.base.memory import address_of
from lanewise.lang import Size
from lanewise.lang.system import Record, Words, words
from lanewise.llvm.code import Routine
from lanewise.llvm.compiler import keep_forever
from lanewise.runtime.host import HOST, Host

#: An object's header is larger without a GIL. It ends with the type, which is all that we read.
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
    Py_IncRef Py_DecRef PyTuple_New PyTuple_SetItem PyList_New PyList_SetItem PyFloat_AsDouble
    PyLong_FromLongLong PyLong_AsLongLong PyLong_AsLongLongAndOverflow PyContextVar_Get
    PyObject_CallOneArg PyObject_Vectorcall PyObject_RichCompareBool PyErr_Clear PyErr_Occurred
"""
#: In the order of `HOST`.
_HOST_FUNCTIONS = """
    PyEval_SaveThread PyEval_RestoreThread PyErr_CheckSignals
    PyThread_start_new_thread PyThread_acquire_lock PyThread_release_lock
"""
#: Positions in NumPy's table of C functions.
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_METH_FASTCALL = 0x80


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
    return found | {name: table[position] for name, position in _NUMPY_FUNCTIONS.items()}


def _new_signal() -> int:
    """A lock that is already held, so that the first thread to ask for it waits."""
    lock: int = _python("PyThread_allocate_lock", ctypes.c_void_p)()
    _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
    return lock


def _host() -> Host:
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    functions = (*(ctypes.pythonapi[name] for name in _HOST_FUNCTIONS.split()), give_way)
    record = keep_forever(np.array([tuple(map(_address, functions))], HOST))
    return Host(address_of(record), _new_signal)


#: To be outside this host is to have released the GIL.
CPYTHON = _host()


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def builtin_maker(body: Callable[..., None], name: str) -> Callable[..., Callable[..., Any]]:
    """Compiles `body(self, arguments, count)`, a `METH_FASTCALL` function.

    The result makes builtins of it: it takes any objects, which the builtin keeps alive and sees
    as `held(self)`.
    """
    layout = f"{_HEADER},{tuple.__basicsize__}"
    address = Routine(body, layout).load_forever(imports())
    definition = keep_forever(_MethodDef(name.encode(), address, _METH_FASTCALL, None))
    new = _python(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return lambda *objects: new(ctypes.addressof(definition), objects, None)


def held(self: Size) -> Words:
    """The items of a tuple, such as the objects that a builtin was made with."""
    return words(self + tuple.__basicsize__)


def tuple_length(value: Size) -> Size:
    return words(value + _HEADER)[0]


def array_fields(array: Size) -> Record:
    return Record(array, ARRAY)
