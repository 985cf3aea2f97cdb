"""Objects among the arguments of `jit` and `prepare`, held to what plain Python does."""

import array
import collections
import dataclasses
import functools
import logging
import operator
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw

X = np.float32([1, 2])


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def weights(self):
        return self.w

    @property
    def doubled(self):
        return self.weights() * 2

    def __call__(self, x):
        return x * self.w


@dataclasses.dataclass(eq=False, slots=True)
class Slots:
    w: np.ndarray


@dataclasses.dataclass(frozen=True)
class Named:
    name: str
    w: np.ndarray = dataclasses.field(compare=False)


class Reader:
    def __init__(self, box):
        self.found = box.w


def ring(w):
    box = Box(w=w)
    box.next = Box(next=box)
    return box


def matched(box):
    match box:
        case Slots(found):
            return found


def by_import(box):
    from tests.tracing.test_snapshots import Reader as Imported

    return Imported(box).found


dispatched = functools.singledispatch(lambda box: None)
dispatched.register(Box, lambda box: box.w)

#: How an argument comes to hold an array, and how a function gets at it.
HOLDERS = {
    "attribute": (lambda w: Box(w=w), lambda box: box.w),
    "slot": (Slots, lambda box: box.w),
    "frozen": (lambda w: Named("same", w), lambda box: box.w),
    "property": (lambda w: Box(w=w), lambda box: box.doubled),
    "number": (lambda w: Box(w=w), lambda box: float(box.w[0])),
    "strided": (lambda w: Box(w=w[::-1]), lambda box: box.w),
    "nested": (lambda w: Box(all={"a": [(Box(w=w),)]}), lambda box: box.all["a"][0][0].w),
    "in a tuple": (lambda w: (1, {"a": Box(w=w)}), lambda pair: pair[1]["a"].w),
    "deque": (lambda w: Box(q=collections.deque([w])), lambda box: box.q[0]),
    "namespace": (lambda w: Box(n=types.SimpleNamespace(w=w)), lambda box: box.n.w),
    "buffer": (lambda w: Box(w=w.data), lambda box: np.asarray(box.w)),
    "class": (lambda w: type("Own", (), {"w": w}), lambda kind: kind.w),
    "class of": (lambda w: type("Own", (), {"w": w})(), lambda box: box.w),
    "cycle": (ring, lambda box: box.next.next.w),
    "getattr": (lambda w: Box(w0=w), lambda box: getattr(box, f"w{len([])}")),
    "attrgetter": (lambda w: Box(w=w), lambda box: operator.attrgetter("w")(box)),
    "constructor": (lambda w: Box(w=w), lambda box: Reader(box).found),
    "match": (Slots, matched),
    "import": (lambda w: Box(w=w), by_import),
    "dispatch": (lambda w: Box(w=w), dispatched),
    "key": (lambda w: {Box(w=w): 1}, lambda keyed: next(iter(keyed)).w),
    "callable": (lambda w: Box(w=w), lambda call: call(1)),
    "method": (lambda w: Box(w=w).weights, lambda call: call()),
    "builtin method": (lambda w: w.copy, lambda call: call()),
    "closure": (lambda w: lambda: w, lambda call: call()),
    "default": (lambda w: lambda w=w: w, lambda call: call()),
    "partial": (lambda w: functools.partial(np.add, w), lambda call: call(1)),
    "jit": (lambda w: lw.jit(lambda: w), lambda call: call()),
}


@pytest.mark.parametrize(("hold", "read"), HOLDERS.values(), ids=HOLDERS)
def test_an_array_in_an_argument_is_never_stale(hold, read):
    def function(holder, x):
        return x + read(holder)

    w = np.float32([10, 20])
    holder, jitted = hold(w), lw.jit(function)
    run = lw.prepare(function, holder, X)
    for _ in range(2):
        expected = X + read(hold(w.copy()))
        assert_array_equal([jitted(holder, X), run()], [expected] * 2)
        w += 100
    assert_array_equal(jitted(hold(-w), X), X + read(hold(-w)))


@pytest.mark.parametrize(
    "bind", [lambda x: x, lambda x: x.__call__, lambda x: functools.partial(Box.__call__, x)]
)
def test_what_a_callable_is_bound_to_is_an_argument(bind):
    box = Box(w=X)
    jitted, run = lw.jit(bind(box)), lw.prepare(bind(box), X)
    for box.w in (X, X, X * 3, 0.5, array.array("f", [5, 6])):
        assert_array_equal([jitted(X), run()], [box(X)] * 2)


def test_what_the_function_does_not_name_may_change_without_a_new_trace():
    traces = []

    def function(box, x):
        traces.append(box.log.debug("traced"))
        return box(x)

    box, jitted = Box(w=X.copy(), log=logging.getLogger(__name__)), lw.jit(function)
    box.log.debug("A logger's first use fills its cache.")
    for box.count in range(3):
        box.last, box.w = jitted(box, X), X.copy()
    assert (len(traces), box.last.tolist()) == (1, [1, 4])


def _count(box, x):
    box.n += 1
    return x * box.n


def _decay(box, x):
    box.w *= 0.5
    return x * box.w


def _fill_cache(box, x):
    box.cache = box.cache or 3.0
    return x * box.cache


def _draw(box, x):
    return x + box.random.random(2, np.float32)


def _take(box, x):
    return x + next(box.stream)


def _changing():
    stream = (n for n in range(9))
    return Box(n=0, w=X.copy(), cache=None, random=np.random.default_rng(0), stream=stream)


@pytest.mark.parametrize("function", [_count, _decay, _fill_cache, _draw, _take])
def test_jit_repeats_a_change_that_needs_no_traced_value(function):
    ours, plain, jitted = _changing(), _changing(), lw.jit(function)
    for call in range(4):
        if call == 2:
            ours.n = plain.n = 0
        assert_array_equal(jitted(ours, X), function(plain, X))
    assert (ours.n, ours.cache, *ours.w) == (plain.n, plain.cache, *plain.w)


def test_prepare_refuses_a_change_that_each_run_would_have_to_make():
    assert_array_equal(lw.prepare(_fill_cache, _changing(), X)(), 3 * X)
    with pytest.raises(lw.ArgumentError, match="changes an object"):
        lw.prepare(_count, _changing(), X)


def _store(box, x):
    box.w = box.w + x


WRITES = {
    "attribute": (lambda: Box(w=X), _store),
    "slot": (lambda: Slots(X), _store),
    "new attribute": (Box, lambda box, x: setattr(box, "new", x)),
    "inner list": (lambda: Box(past=[]), lambda box, x: box.past.append(x)),
    "inner dict": (lambda: Box(past={"a": 1}), lambda box, x: box.past.update(a=x)),
    "list": (lambda: [X], lambda items, x: items.append(x)),
    "item": (lambda: [X], lambda items, x: items.__setitem__(0, x)),
    "dict": (lambda: ({"a": 1},), lambda pair, x: pair[0].pop("a")),
}


@pytest.mark.parametrize("use", [lambda f, *args: lw.jit(f)(*args), lw.prepare, lw.trace])
@pytest.mark.parametrize(("make", "write"), WRITES.values(), ids=WRITES)
def test_a_write_that_compiled_code_cannot_do_is_refused_and_undone(make, write, use):
    holder = make()
    with pytest.raises(lw.ArgumentError, match="writes to an attribute or item"):
        use(lambda holder, x: [write(holder, x), x][1], holder, X)
    assert pickle.dumps(holder) == pickle.dumps(make())
