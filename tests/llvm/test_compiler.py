import ctypes
import gc
import mmap
import sys
import weakref

import numpy as np

from lanewise.lang.host import find_target
from lanewise.llvm import compiler
from tests.processes import python

#: It reaches for a constant, and for a function outside.
_SCALE_AND_CALL = """
declare double @outside(double)
define double @own(double %x) nounwind {
  %scaled = fmul double %x, 1.25
  %y = call double @outside(double %scaled)
  ret double %y
}
"""


def test_a_linker_lasts_just_as_long_as_its_libraries():
    images = {"one": compiler.compile_object("define i32 @one() { ret i32 1 }", find_target())}
    libraries = [compiler.link(images, {}) for _ in range(3 * compiler._LIBRARIES_A_LINKER)]
    kept = libraries[compiler._LIBRARIES_A_LINKER]
    linker = weakref.ref(kept._linker[0])
    del libraries
    gc.collect()
    assert ctypes.CFUNCTYPE(ctypes.c_int)(kept["one"])() == 1
    del kept
    assert linker() is None


def reserve(size):
    """Takes addresses without memory. It gives the first, and the function that frees them."""
    if sys.platform != "win32":
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)
        return np.frombuffer(pages, np.uint8).ctypes.data, pages.close
    system, reserving, releasing, no_access = ctypes.WinDLL("kernel32"), 0x2000, 0x8000, 0x1
    system.VirtualAlloc.restype = ctypes.c_void_p
    start = system.VirtualAlloc(None, ctypes.c_size_t(size), reserving, no_access)
    return start, lambda: system.VirtualFree(ctypes.c_void_p(start), ctypes.c_size_t(0), releasing)


def leave_gaps_far_apart():
    """As large arrays do. Each gap has room for one section. It lasts while the result is kept."""
    held, gaps = [], []

    def new_page():
        held.append(reserve(mmap.ALLOCATIONGRANULARITY))
        return held[-1][0]

    for _ in range(16):
        start = new_page()
        held.append(reserve(5 << 30))
        while abs(new_page() - start) < 4 << 30:  # Until there is no room left on this side.
            pass
        gaps.append(held[-1])
    for _, free in gaps:
        free()
    return held


def link_into_gaps():
    images = {"own": compiler.compile_object(_SCALE_AND_CALL, find_target())}
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    outside = prototype(lambda x: x + 1)
    imports = {"outside": ctypes.cast(outside, ctypes.c_void_p).value}
    _held = leave_gaps_far_apart()
    libraries = [compiler.link(images, imports) for _ in range(64)]
    print(*{prototype(library["own"])(4) for library in libraries})


def test_linking_where_the_free_pages_lie_far_apart():
    done = python("from tests.llvm.test_compiler import link_into_gaps; link_into_gaps()")
    assert done.stdout == "6.0\n"
