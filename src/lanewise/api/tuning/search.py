"""Orders the ways of narrowing a model, and finds how far along them a tolerance allows."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lanewise.api.tuning.survey import Way
from lanewise.base.precision import Allowance
from lanewise.base.progress import progress


class Move(NamedTuple):
    #: The variance that it adds for each cycle that it saves.
    price: float
    layer: str
    way: Way


def cheapest_first(ways: Mapping[str, Sequence[Way]]) -> list[Move]:
    """The greedy solution of a multiple-choice knapsack: any number of the first moves saves the
    most time that their error can buy. Each layer moves along its lower convex hull."""
    moves: list[Move] = []
    for name, (now, *others) in ways.items():
        while quicker := [x for x in others if x.cycles < now.cycles]:
            prices = [max(x.variance - now.variance, 0) / (now.cycles - x.cycles) for x in quicker]
            price, at = min(zip(prices, range(len(quicker)), strict=True))
            now = quicker[at]
            is_later = bool(moves) and moves[-1].layer == name
            moves.append(Move(max(price, moves[-1].price) if is_later else price, name, now))
    return sorted(moves, key=lambda move: move.price)


def after(moves: Sequence[Move]) -> dict[str, Allowance]:
    return {move.layer: move.way.allowed for move in moves}


def expected_error(moves: Sequence[Move]) -> float:
    return math.sqrt(sum({move.layer: move.way.variance for move in moves}.values()))


def most_moves(moves: Sequence[Move], passes: Callable[[dict[str, Allowance]], bool]) -> list[Move]:
    """By bisection. Unless it is empty, what it gives has passed."""
    with progress("measuring choices", len(moves).bit_length() + 1) as advance:

        def fails(count: int) -> bool:
            advance()
            return not passes(after(moves[:count]))

        if not moves or not fails(len(moves)):
            return list(moves)
        return list(moves[: bisect.bisect(range(1, len(moves)), False, key=fails)])
