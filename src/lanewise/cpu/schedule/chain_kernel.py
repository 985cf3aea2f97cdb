"""Runs several layers on a few rows of an image before it goes on to the next rows."""

from dataclasses import dataclass
from typing import Any

from lanewise.graph.dims import ceil_div
from lanewise.lang import Work, kernel
from lanewise.lang.control import loop
from lanewise.lang.index import least, most


@dataclass(frozen=True)
class Reach:
    """For rows a to b of a chain's result, a layer makes rows a·rate + first to b·rate + last."""

    rate: int = 1
    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class Link:
    """A layer of a chain: a launch and its sizes, which the kernel sees as a callee and indices."""

    step: Any
    items_a_row: Any
    rows: Any
    reach: Reach


@kernel
def chain(work: Work, links: tuple[Link, ...]) -> None:
    """An item is a row of the last layer.

    Each turn moves every layer on by what that row needs, so a layer's rows need only last until
    the next has read them. The turns before the first row fill the windows.
    """
    lead = max(ceil_div(link.reach.last - link.reach.first, link.reach.rate) for link in links)
    for image, part in work.runs(links[-1].rows):
        for row in loop(part.start - lead, part.stop):
            for link in links:
                rate, first, last = link.reach.rate, link.reach.first, link.reach.last
                start = most(row * rate + last, most(part.start * rate + first, 0))
                stop = least((row + 1) * rate + last, link.rows)
                link.step(*((image * link.rows + y) * link.items_a_row for y in (start, stop)))
