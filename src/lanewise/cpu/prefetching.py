"""Software prefetching of weights. A core's own prefetchers keep too few lines in flight to read
at the rate that memory allows while it also computes."""

from collections.abc import Callable
from typing import TypeAlias

from lanewise.graph.tensor import U8
from lanewise.lang import Array, IndexVar, Size
from lanewise.lang.targets import CACHE_LINE

#: How many bytes ahead of its use a line is asked for. On Zen 5, half of this reads 12% slower.
_DISTANCE = 8192
#: Each trip of a loop over weights calls this, with where it is and how many bytes it moves on.
Fetch: TypeAlias = Callable[[Array, int], None]


def fetch_stream(here: Array, size: int) -> None:
    """Past a matrix's end lies the one that is used next."""
    for ahead in range(0, size, CACHE_LINE):
        _prefetch(here.address + _DISTANCE + ahead)


def fetch_from(first: Array) -> Fetch:
    """For loops that read something else: a line on each trip, from `first` on."""
    address = IndexVar(first.address)

    def fetch(here: Array, size: int) -> None:
        _prefetch(address.value)
        address.value += CACHE_LINE

    return fetch


def _prefetch(address: Size) -> None:
    Array.at_address(address, U8, ()).prefetch((), level=2)
