"""Orders the ways of narrowing a model, and finds how far along them a tolerance allows."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lanewise.api.tuning.survey import Way
from lanewise.base.precision import Allowance


class Move(NamedTuple):
    #: The variance that it adds for each cycle that it saves.
    price: float
    layer: str
    allowed: Allowance


def cheapest_first(ways: Mapping[str, Sequence[Way]]) -> list[Move]:
    """The greedy solution of a multiple-choice knapsack: any number of the first moves saves the
    most time that their error can buy. Each layer moves along its lower convex hull."""
    moves = []
    for name, (now, *others) in ways.items():
        while quicker := [x for x in others if x.cycles < now.cycles]:
            prices = [max(x.variance - now.variance, 0) / (now.cycles - x.cycles) for x in quicker]
            price, at = min(zip(prices, range(len(quicker)), strict=True))
            now = quicker[at]
            is_later = bool(moves) and moves[-1].layer == name
            moves.append(
                Move(max(price, moves[-1].price) if is_later else price, name, now.allowed)
            )
    return sorted(moves, key=lambda move: move.price)


def after(moves: Sequence[Move]) -> dict[str, Allowance]:
    return {move.layer: move.allowed for move in moves}


def most_moves(moves: Sequence[Move], passes: Callable[[dict[str, Allowance]], bool]) -> list[Move]:
    """By bisection. Unless it is empty, what it gives has passed."""
    if not moves or passes(after(moves)):
        return list(moves)
    count = bisect.bisect(range(1, len(moves)), False, key=lambda n: not passes(after(moves[:n])))
    return list(moves[:count])
