"""Every kernel compiles for each system, and refers to nothing that would not link there."""

import importlib
import pkgutil
import re
import sys
from functools import cache
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise import cpu
from lanewise.cpu.schedule import compiler as cutting
from lanewise.cpu.schedule.tables import plan
from lanewise.lang.dots import byte_dot
from lanewise.lang.families import target_for
from lanewise.lang.host import find_target
from lanewise.llvm import compiler, selfcheck
from lanewise.llvm.code import Routine
from lanewise.ops.attention import Attention
from lanewise.ops.checksum import WORDS, Checksum
from lanewise.ops.integer_products import IntegerMatMul
from lanewise.ops.matmul import MatMul
from lanewise.ops.split import CopyParts
from lanewise.runtime import binder, pool
from lanewise.runtime.cpython import arguments, entry, slicing
from lanewise.runtime.cpython.objects import imports
from lanewise.runtime.machine import Machine
from tests.api.catalogue import CALLS
from tests.formats.onnx.models import Fed, from_text, integers, one_node
from tests.formats.onnx.test_decoders import FORMS
from tests.fuzzing import trial
from tests.support import graph_of, noise

pytestmark = pytest.mark.slow

SYSTEMS = {
    "arm64-apple-darwin": "neon",
    "x86_64-apple-darwin": "avx2",
    "x86_64-pc-windows-msvc": "avx512",
    "aarch64-pc-windows-msvc": "neon-dotprod",
    "x86_64-unknown-linux-gnu": "sse4",
}
WINDOWS = [triple for triple in SYSTEMS if "windows" in triple]
#: On Windows, the linker takes only that system's objects. Elsewhere it takes all the others.
LINKED_HERE = (
    [triple for triple in WINDOWS if triple == find_target().triple]
    if sys.platform == "win32"
    else [triple for triple in SYSTEMS if triple not in WINDOWS]
)
ROUTINES = (
    arguments.is_finite_array, binder.bind, entry.run, entry.run_bare, entry.rerun,
    pool.worker, selfcheck.compare_instructions, slicing.cut,
)  # fmt: skip
#: An address that no short offset reaches.
FAR_AWAY = 1 << 62
_CALLED = re.compile(r"(?m)^\t(?:callq|jmp|bl|b)\t(\w+)")


def large_layers(x):
    """What only sizeable images get: Winograd's transform, sparse products and chains."""
    x = lw.conv2d(x, noise(32, 3, 3, 32), padding="same")
    x = lw.conv2d(x, noise(64, 1, 1, 32) * (noise(64, 1, 1, 32) > 1.5))
    return lw.max_pool2d(lw.depthwise_conv2d(x, noise(3, 3, 64)), 2)


def wide_recurrent_layer():
    body = "g (float[2, 1, 3] x) => (float[2, 1, 1, 900] y) { y = RNN<hidden_size = 900>(x, w, r) }"
    return from_text(body, w=noise(1, 900, 3), r=noise(1, 900, 900))


def attention_of_one_query():
    body = """g (float[1, 2, 1, 8] q, float[1, 2, 8, 5] t, bool[1, 5] mask) => (float[1, 2, 1, 8] y)
        { k = Transpose<perm = [0, 1, 3, 2]>(t) y = Attention(q, k, k, mask) }"""
    return from_text(body, opset=23)


def parts_of_decoders():
    table = integers(np.uint8, 40, 32), integers(np.int64, 3, low=0, high=39), noise(40, 2)
    product = noise(40, 64), integers(np.uint8, 40, 2, 16), noise(80)
    forms = [
        ("GatherBlockQuantized", (table[0], Fed(table[1]), table[2]), {"block_size": 32}),
        ("MatMulNBits", product, {"K": 64, "N": 40, "block_size": 32, "accuracy_level": 4}),
        *(x.values[:3] for x in FORMS if x.id in ("QMoE", "LinearAttention")),
    ]
    return [one_node(f"com.microsoft.{name}", *x, **options)[0] for name, x, options in forms]


def narrowed(target):
    def layers(b, x):
        for _ in range(2):
            x = b.apply(MatMul(), x, noise(256, 256))
        return b.apply(Attention(1.0), x, x, x)

    graph = graph_of(layers, noise(256, 256))
    return cutting.optimised(graph, Machine(target, precision="8-bit"))


@cache
def graphs():
    """Those that the catalogue of functions and the fuzzer's seeds are lowered from."""
    with mock.patch.object(cutting, "plan", wraps=plan) as planning:
        for function, _, arrays in CALLS.values():
            lw.trace(function, *arrays)
        lw.trace(large_layers, np.zeros((1, 128, 128, 32), np.float32))
        for data in (wide_recurrent_layer(), attention_of_one_query(), *parts_of_decoders()):
            lw.load(data, cache=False)
        for name in ("tflite", "onnx"):
            for data in trial.seed_files(trial.format_named(name)):
                if b"location" not in data:
                    lw.load(data, cache=False)
    parts = (np.zeros((4, 6), np.uint8), np.zeros(3, np.int64), np.zeros(2, np.int64))
    splitting = graph_of(lambda b, *operands: b.apply(CopyParts(), *operands), *parts)
    factors = (np.zeros((3, 3), np.int8),) * 2 + (np.int8(0),) * 2
    multiplying = graph_of(lambda b, *operands: b.apply(IntegerMatMul(), *operands), *factors)
    summing = graph_of(lambda b, x: b.apply(Checksum(), x), np.zeros((2, WORDS), np.uint32))
    return [splitting, multiplying, summing, *(call.args[0] for call in planning.call_args_list)]


def link(unit, target, given=()):
    """Links the unit into this process, which JITLink can do with an object of any system."""
    prefix = "_" if "apple" in target.triple else ""
    image = compiler.compile_object(str(unit.trace("own", target)), target)
    places = {prefix + name: FAR_AWAY for name in given}
    return compiler.link({f"{prefix}own": image}, places)[f"{prefix}own"]


def units_for(target):
    """Some of each family of kernels, and every routine, each with the functions it may call."""
    plans = (plan(graph, target) for graph in (*graphs(), narrowed(target)))
    units = {unit.key: unit for each in plans for unit in each.kernels}
    missing = kernel_names() - {unit.name for unit in units.values()}
    if not byte_dot(target):
        missing.remove("round_runs")
    assert missing < {"convolve_pairs", "convolve_channels"}
    return [*((x, ()) for x in units.values()), *((Routine(x), imports()) for x in ROUTINES)]


def kernel_names():
    modules = (x.name for x in pkgutil.walk_packages(cpu.__path__, "lanewise.cpu."))
    values = (x for name in modules for x in vars(importlib.import_module(name)).items())
    return {name for name, x in values if getattr(x, "__qualname__", "").startswith("kernel.")}


@pytest.mark.parametrize("triple", LINKED_HERE)
def test_everything_links(triple):
    target = target_for(SYSTEMS[triple], triple)
    for unit, given in units_for(target):
        assert link(unit, target, given), unit.key


@pytest.mark.parametrize("triple", WINDOWS)
def test_an_object_for_windows_is_one_section(triple):
    """No offset then leaves its section, but for a call, which the linker gives a stub there."""
    target = target_for(SYSTEMS[triple], triple)
    for unit, given in units_for(target):
        assembly = compiler.compile_assembly(str(unit.trace("own", target)), target)
        assert not re.search(r"(?m)^\t\.(section|data|bss|l?comm|seh_proc)\b", assembly), unit.key
        assert re.findall(r"\t\.globl\t(.*)", assembly) == ["own"], unit.key
        assert set(_CALLED.findall(assembly)) <= {compiler.STACK_PROBE, *given}, unit.key


@pytest.mark.skipif(sys.platform == "win32", reason="needs JITLink")
def test_a_library_call_would_be_seen():
    def fused(address):
        x = lw.lang.Array.at_address(address, np.dtype("f4"), (1,))
        x[0] = lw.lang.vec.overloaded("fma", x[0], x[0], x[0])

    target = target_for("sse4", "x86_64-apple-darwin")
    assert link(Routine(fused), target, ["fmaf"])
    with pytest.raises(RuntimeError, match="Failed to materialize"):
        link(Routine(fused), target)
