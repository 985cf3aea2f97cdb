import itertools

import numpy as np
import pytest

from lanewise.cpu.schedule.formulas import Formulas
from lanewise.cpu.schedule.workspace import Lifetime, in_slots, stack, through_loops
from tests.support import examples


def assert_apart(lifetimes, starts, sizes):
    for (a, own), (b, other) in itertools.combinations(enumerate(lifetimes), 2):
        if own.first <= other.last and other.first <= own.last:
            assert starts[a] + sizes[a] <= starts[b] or starts[b] + sizes[b] <= starts[a]


@pytest.mark.parametrize("seed", range(examples(6)))
def test_buffers_in_use_at_once_never_overlap_whatever_their_sizes_become(seed):
    rng = np.random.default_rng(seed)
    count = (10, 60, 400)[seed % 3]  # The last has too many in use at once to fit them all.
    lifetimes = [Lifetime(*sorted(rng.integers(0, 30, 2).tolist())) for _ in range(count)]
    planned, later = (rng.integers(1, 99, (2, count)) * 64).tolist()
    stacking = stack(lifetimes, planned)
    for sizes in (planned, later):
        starts, end = stacking.offsets(Formulas(), sizes)
        assert_apart(lifetimes, starts, sizes)
        assert min(starts) == 0
        assert end == max(np.add(starts, sizes))


@pytest.mark.parametrize("seed", range(examples(3)))
def test_buffers_in_slots_never_overlap_and_have_one_middle(seed):
    rng = np.random.default_rng(seed)
    lifetimes = [Lifetime(*sorted(rng.integers(0, 30, 2).tolist())) for _ in range(60)]
    planned, later = (rng.integers(1, 99, (2, 60)) * 128).tolist()
    slots = in_slots(lifetimes, planned, rng.integers(0, 2, 60).tolist())
    starts, end = slots.offsets(Formulas(), later)
    assert_apart(lifetimes, starts, later)
    assert (min(starts), end) == (0, max(np.add(starts, later)))
    assert len(set(np.multiply(starts, 2) + later)) == len(set(slots.numbers)) < 60


def test_a_run_of_layers_needs_two_buffers():
    lifetimes, sizes = [Lifetime(n, n + 1) for n in range(9)], [64] * 9
    assert stack(lifetimes, sizes).offsets(Formulas(), sizes)[1] == 128


def test_only_what_enters_or_leaves_a_loop_lasts_for_all_of_it():
    inside, entering, leaving = Lifetime(4, 5), Lifetime(0, 4), Lifetime(5, 9)
    found = through_loops([inside, entering, leaving], [Lifetime(3, 7)])
    assert found == [inside, Lifetime(0, 7), Lifetime(3, 9)]
