"""The binder, held to the same arithmetic in Python's integers, which never overflow."""

import math
import operator
import random
from collections import Counter

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.errors import MemoryLimitError
from lanewise.base.limits import Limits
from lanewise.cpu.costs import Costs
from lanewise.cpu.schedule.binding import Binding
from lanewise.cpu.schedule.formulas import Formulas
from lanewise.cpu.schedule.workspace import Lifetime, in_slots, stack
from lanewise.graph import Buffer, Expr, OpenSizeError, Requirement, Tensor
from lanewise.graph.dims import evaluate, larger, round_up, scaled, smaller, symbol, typical
from lanewise.graph.tensor import F32
from lanewise.lang.host import find_target
from lanewise.ops.arithmetic import negative
from lanewise.runtime.binder import FORMULA, Operation
from lanewise.runtime.cpython.objects import CPYTHON
from lanewise.runtime.linking import LinkedProgram
from lanewise.runtime.machine import Machine
from lanewise.runtime.program import STEP, WORKSPACE, Program
from tests.formats.onnx.models import parsed
from tests.support import compiled, examples, graph_of

A, B = symbol("a"), symbol("b")
COSTS, LIMITS = Costs(), Limits(tensor_bytes=1 << 26, arena_bytes=1 << 27)
LARGEST = 2**63 - 1
EDGES = [0, 1, -1, 2, -7, 64, 2**24 + 1, 2**31, -(2**32), 3_037_000_500, LARGEST, -LARGEST]


def linked(formulas, tables, inputs, outputs=(), shapes=(), threads=1):
    rows, tables = np.array(formulas.rows, FORMULA), np.array(tables, np.int64)
    program = Program(inputs, (), outputs, (), np.zeros(1), tables, shapes, rows, {}, (), False)
    return LinkedProgram(program, Machine(find_target(), threads, limits=LIMITS), CPYTHON)


def spare(program, shapes):
    workspace = program.new_workspace()
    program.bind(workspace, shapes)
    return workspace


def times_float32(a, bits, _):
    with np.errstate(all="ignore"):
        product = np.int64(a).astype(F32) * np.int64(bits).astype(np.int32).view(F32)
    return int(product) if abs(product) < 2.0**63 else None


MEANINGS = {
    Operation.MULTIPLY_ADD: lambda a, b, c: a * b + c if -(2**63) <= a * b <= LARGEST else None,
    Operation.REQUIRE: lambda a, b, c: 0 if b <= a <= c else None,
    Operation.MOST: lambda a, b, _: max(a, b),
    Operation.LEAST: lambda a, b, _: min(a, b),
    Operation.DIVIDE: lambda a, b, _: a // b if b else 0,
    Operation.CHOOSE: lambda a, b, c: b if a > 0 else c,
    Operation.ROOT: lambda a, *_: int(math.sqrt(max(a, 0))),
    Operation.SCALE: times_float32,
}


@pytest.mark.parametrize("operation", MEANINGS, ids=lambda x: x.name)
def test_an_operation_is_exact_or_refused(operation):
    f, rng = Formulas(), random.Random(0)
    f.reserve(WORKSPACE.itemsize // 8 + 3)
    at = f.reserve(4)
    f.rows.append((operation, at + 3, at, at + 1, at + 2))
    f.cells[WORKSPACE.names.index("formula_count")] = 1
    program = linked(f, f.cells, (), shapes=(at,))
    for a in EDGES:
        for b in (*EDGES, *np.float32([0.3, 1.7, np.inf, np.nan]).view(np.int32).tolist()):
            operands = (a, b, rng.choice(EDGES))
            expected, workspace = MEANINGS[operation](*operands), spare(program, [operands])
            fits = expected is not None and -(2**63) <= expected <= LARGEST
            assert workspace.fields["is_bound"] == fits, operands
            assert not fits or workspace.tables[at + 3] == expected, operands


def random_dim(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice([A, B, A, B, rng.randint(0, 9), rng.randint(1, 3000)])
    a, b = random_dim(rng, depth - 1), random_dim(rng, depth - 1)
    ways = [operator.add, operator.sub, operator.mul, operator.mul, smaller, larger]
    ways += [operator.floordiv, operator.mod] if b != 0 else []
    ways += [lambda a, _: scaled(larger(a, 0), rng.choice([0.3, 0.5, 1.7]))]
    try:
        return rng.choice(ways)(a, b)
    except OpenSizeError:
        return a


def swells(dim, sizes):
    """Whether a part of it is past 64 bits, or nearly, whatever the whole comes to."""
    for factors, times in dim.terms.items() if isinstance(dim, Expr) else ():
        if any(swells(operand, sizes) for factor in factors for operand in factor.operands):
            return True
        values = (evaluate(Expr({(factor,): 1}), sizes) or 1 for factor in factors)
        if abs(times * math.prod(values)) > 2**58:
            return True
    return False


class Case:
    """A program without kernels."""

    def __init__(self, rng):
        self.threads = rng.choice([1, 2, 5])
        self.inputs = (Tensor((A + 1, 3), F32), Tensor((A, B, A), F32))
        self.outputs = (Tensor((larger(random_dim(rng, 2), 0), B), F32),)
        excess = random_dim(rng, 1)
        self.needs = [Requirement(excess, False, "")] if isinstance(excess, Expr) else []
        self.rows = [
            {"items": random_dim(rng, 2), "cycles": 90 * random_dim(rng), "words": 0, "jump": -1}
            for _ in range(rng.randint(1, 5))
        ]
        self.grains = [rng.choice([1, 1, 7]) for _ in self.rows]
        count = rng.randint(0, 6)
        sizes = [larger(random_dim(rng), 0) for _ in range(count)]
        self.buffers = [Buffer(size, per_thread=rng.random() < 0.3) for size in sizes]
        self.words = [dim for _ in range(count) for dim in (random_dim(rng), 0)] + [random_dim(rng)]
        lifetimes = [Lifetime(*sorted(rng.choices(range(5), k=2))) for _ in sizes]
        likely = list(map(typical, sizes))
        self.stacking = stack(lifetimes, likely)
        self.slots = in_slots(lifetimes, likely, [x.per_thread for x in self.buffers])

    def linked(self):
        binding = Binding(self.inputs, self.outputs, self.needs)
        binding.add_steps(self.rows, self.words)
        uses = [(2 * at, at) for at in range(len(self.buffers))]
        binding.lay_out(self.buffers, uses, self.stacking)
        binding.share(self.grains, self.slots, COSTS, len(self.rows))
        ports = (self.inputs, self.outputs, binding.shapes)
        return linked(binding, binding.tables(), *ports, self.threads)

    def expected(self, sizes):
        """What a bound workspace holds, or else the word for why there is none. None if it
        would be as right to refuse the sizes as to take them."""
        dims = [x.excess for x in self.needs] + [x.size for x in (*self.buffers, *self.outputs)]
        dims += [*self.words, *(dim for row in self.rows for dim in row.values())]
        if max(sizes.values()) > LIMITS.tensor_bytes:
            return "too large"
        if any(swells(dim, sizes) for dim in dims):
            return None
        if not all(need.holds(sizes) for need in self.needs):
            return "requirement"
        shapes = [[evaluate(n, sizes) for n in x.shape] for x in (*self.inputs, *self.outputs)]
        exact = [evaluate(x.size, sizes) for x in self.buffers]
        spans = [4 * math.prod(n or 1 for n in shape) for shape in shapes]
        if max(*spans, *exact) > LIMITS.tensor_bytes:
            return "tensor_bytes"
        items, cycles = (
            [evaluate(x[key], sizes) for x in self.rows] for key in ("items", "cycles")
        )
        words = [evaluate(word, sizes) for word in self.words]
        units, each = self._units(items, cycles), [round_up(size, 64) for size in exact]
        starts, end = self._in_slots(each) if units else self._stacked(each)
        if end > LIMITS.arena_bytes:
            return "arena_bytes"
        for at, buffer in enumerate(self.buffers):
            words[2 * at : 2 * at + 2] = words[2 * at] + starts[at], each[at] * buffer.per_thread
        released = len(items) * (sum(cycles) >= COSTS.leaving_host)
        return shapes[-1], items, cycles, units, words, end, released

    def _units(self, items, cycles):
        threads, units = self.threads, []
        for count, work, grain in zip(items, cycles, self.grains, strict=True):
            best = math.isqrt(max(work, 0) // COSTS.unit)
            units.append(min(best, count, threads * 16, max(count // grain, threads)))
        gain = sum(work - COSTS.meeting for work, n in zip(cycles, units, strict=True) if n > 1)
        if threads == 1 or min(gain, sum(cycles)) < COSTS.waking_workers:
            return None
        pairs = zip(units, items, strict=True)
        return [n // threads * threads if threads < n < count else n for n, count in pairs]

    def _stacked(self, sizes):
        starts = [0] * len(sizes)
        for buffer, below in self.stacking.order:
            starts[buffer] = max((starts[x] + sizes[x] for x in below), default=0)
        return starts, max(map(operator.add, starts, sizes), default=0)

    def _in_slots(self, each):
        sizes = [n * self.threads**x.per_thread for n, x in zip(each, self.buffers, strict=True)]
        pairs, widths = list(zip(self.slots.numbers, sizes, strict=True)), Counter()
        for slot, size in pairs:
            widths[slot] = max(widths[slot], size)
        before = {slot: sum(widths[x] for x in range(slot)) for slot in widths}
        return [before[x] + (widths[x] - size) // 128 * 64 for x, size in pairs], widths.total()

    def found(self, program, workspace):
        fields, tables = workspace.fields, workspace.tables
        steps = tables[fields["steps"] :][: len(self.rows) * len(STEP)].view(STEP)
        return (
            tables[program.program.shapes[-1] :][:2].tolist(),
            *(steps[name].tolist() for name in ("items", "cycles")),
            steps["units"].tolist() if fields["is_shared"] else None,
            tables[steps["words"][0] :][: len(self.words)].tolist(),
            *fields[["memory_bytes", "released"]].item(),
        )


@pytest.mark.parametrize("seed", range(examples(3)))
def test_random_programs_are_bound_as_python_would(seed):
    rng, outcomes = random.Random(seed), Counter()
    for case in (Case(rng) for _ in range(60)):
        program = case.linked()
        workspace = (
            program.new_workspace()
        )  # One for all sizes, since nothing may stay from the last.
        for _ in range(12):
            a, b = (rng.randint(0, rng.choice([2, 20, 20, 300, 2**20, 2**47])) for _ in "ab")
            shapes, expected = [(a + 1, 3), (a, b, a)], case.expected({"a": a, "b": b})
            program.bind(workspace, shapes)
            if expected is None:
                continue
            if not isinstance(expected, str):
                assert workspace.fields["is_bound"]
                assert case.found(program, workspace) == expected
                outcomes["shared" if expected[3] else "alone"] += 1
                continue
            assert not workspace.fields["is_bound"]
            outcomes[expected] += 1
            if expected.endswith("bytes"):
                with pytest.raises(lw.OutOfMemoryError, match=f"{expected}|too large to address"):
                    program.bound(shapes)
    assert {"alone", "shared", "tensor_bytes"} <= outcomes.keys()


@pytest.mark.parametrize(
    "shapes", [[(3, 3), (3, 1, 3)], [(3, 3), (2, 1, 1)], [(3, 4), (2, 1, 2)], [(3, 3), (2, -1, 2)]]
)
def test_sizes_that_disagree_are_refused(shapes):
    case = Case(random.Random(0))
    case.needs = []
    assert spare(case.linked(), [(3, 3), (2, 1, 2)]).fields["is_bound"]
    assert not spare(case.linked(), shapes).fields["is_bound"]


def test_a_size_that_no_word_holds_is_refused():
    case = Case(random.Random(0))
    case.needs, case.words[-1] = [], A * A * 2**61 + B * 2**70
    with pytest.raises(lw.OutOfMemoryError, match="too large to address"):
        case.linked().bound([(3, 3), (2, 1, 2)])


OUTER = """g (float[n, 1] x, float[1, m] y) => (float[n, 1] z) {
    p = MatMul(x, y)  q = Softmax(p)  r = Softmax<axis = 0>(q)  z = ReduceMax<axes = [1]>(r) }"""


@pytest.mark.parametrize("limit", ["tensor_bytes", "arena_bytes"])
def test_a_limit_holds_for_a_model_that_has_run_on_other_sizes(limit):
    with lw.configure(limits={limit: 4000}):
        model = lw.load(parsed(OUTER, opset=13).SerializeToString())
    for size in (3, 40, 3, 40):
        arrays = np.ones((size, 1), F32), np.ones((1, size), F32)
        if size == 3:
            np.testing.assert_allclose(model(*arrays), 1 / 3, rtol=1e-6)
        else:
            with pytest.raises(MemoryLimitError, match=f"past the limit {limit} = 4,000"):
                model(*arrays)


def test_a_result_past_the_limit_leaves_out_untouched():
    x, y, out = np.ones((99, 1), F32), np.ones(99, F32), np.zeros((99, 99), F32)
    with lw.configure(limits={"tensor_bytes": 4000}):
        lw.add(x[:3], y[:3])
        with pytest.raises(MemoryLimitError, match=r"shape \(99, 99\) spans 39,204 bytes"):
            lw.add(x, y, out=out)
    assert not out.any()


def test_a_program_is_told_a_size_that_its_inputs_do_not_show():
    graph = graph_of(lambda b, x: b.apply(negative, x), np.ones(1, F32), shapes=[(2 * A,)])
    stage = compiled(graph).whole
    values = {stage.inputs[0]: np.ones(6, F32)}
    stage.run(values, {"a": 3})
    assert values[stage.linked.program.outputs[0]].tolist() == [-1] * 6
    with pytest.raises(lw.ArgumentError, match="must have"):
        stage.run(values, {"a": 4})


@pytest.mark.parametrize("step", [LARGEST, 2**62, -LARGEST])
def test_the_longest_step_through_an_open_size_overflows_nothing(step):
    ends = {"s": [0 if step > 0 else -1], "e": [step], "a": [0], "t": [step]}
    body = "g (float[n, 3] x) => (float[k, 3] y) { z = Slice(x, s, e, a, t)  y = Neg(z) }"
    model = lw.load(parsed(body, **ends).SerializeToString())
    for x in (np.arange(3 * n, dtype=F32).reshape(n, 3) for n in (1, 7)):
        np.testing.assert_array_equal(model(x), -x[::step])
