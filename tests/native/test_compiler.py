import ctypes
import gc
import weakref

from lanewise.lang.host import find_target
from lanewise.native import compiler
from tests.processes import python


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


def test_linking_where_the_free_pages_lie_far_apart():
    """Large arrays leave such gaps. Here each gap has room for an object's code, and no more."""
    python("""
        import ctypes, mmap, sys
        import numpy as np
        import lanewise as lw

        def reserve(size):
            if sys.platform != "win32":
                return mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)
            allocate = ctypes.windll.kernel32.VirtualAlloc
            return allocate(None, ctypes.c_size_t(size), 0x2000, 1)  # MEM_RESERVE, PAGE_NOACCESS

        x, held = np.linspace(-2, 2, 40, dtype="f4").reshape(5, 8), []
        lw.tanh(x)
        small = [mmap.mmap(-1, mmap.ALLOCATIONGRANULARITY) for _ in range(8192)]  # Fills old gaps.
        for _ in range(32):
            held.append((reserve(5 << 30), mmap.mmap(-1, mmap.ALLOCATIONGRANULARITY)))
        for _, page in held:
            page.close()
        np.testing.assert_allclose(lw.exp(x), np.exp(x), rtol=1e-6)  # It reaches for constants.
        np.testing.assert_array_equal(lw.split_v(x, [3, 5], axis=1)[1], x[:, 3:])  # Calls Python.
        np.testing.assert_allclose(lw.softmax(x).sum(axis=1), 1, rtol=1e-6)
    """)
