"""Memory for weights and activations."""

import contextlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.base.errors import OutOfMemoryError

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def aligned_zeros(size: int) -> NDArray[Any]:
    """Bytes that start on a cache line, and many of them on a huge page where Linux gives one."""
    try:
        if size < _HUGE_PAGE // 8 or not hasattr(mmap, "MADV_HUGEPAGE"):
            return _aligned(np.zeros(size + 2 * ALIGNMENT, np.uint8), 2 * ALIGNMENT, size)
        # A huge page is contiguous, so its lines spread evenly over the sets of the L2 cache.
        pages = mmap.mmap(-1, (size // _HUGE_PAGE + 2) * _HUGE_PAGE, mmap.MAP_PRIVATE)
    except (MemoryError, OSError, OverflowError, ValueError):
        raise OutOfMemoryError(f"{size:,} bytes of memory are needed, and can't be had") from None
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return _aligned(np.frombuffer(pages, np.uint8), _HUGE_PAGE, size)


def _aligned(block: NDArray[Any], alignment: int, size: int) -> NDArray[Any]:
    start = -address_of(block) % alignment
    return block[start : start + size]


def address_of(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
