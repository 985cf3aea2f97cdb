"""Rates the inner loops of convolution and matmul by llvm-mca, on cores that need not be at hand.

    python scripts/inner_loops.py [--show]

Each layer is planned and compiled as it would be on that core. The loop with the most
multiply-adds must reach 85% of the core's peak, and no loop that multiplies may spill a vector.
These are a model's figures, with every load a hit in the L1 cache, and no measurement.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lanewise.cpu.families import CPU
from lanewise.cpu.schedule.compiler import optimised
from lanewise.cpu.schedule.tables import plan
from lanewise.graph import Builder, Graph, Tensor
from lanewise.graph.dims import symbol
from lanewise.lang import Target
from lanewise.lang.dots import INT16
from lanewise.lang.families import target_for
from lanewise.llvm.compiler import compile_assembly
from lanewise.ops.convolution import Conv
from lanewise.ops.integer_products import IntegerConv, IntegerMatMul
from lanewise.ops.matmul import MatMul
from lanewise.ops.rounded import Rounded
from lanewise.ops.windows import Window
from lanewise.passes.pipeline import optimise
from lanewise.runtime.machine import Machine
from scripts.debian_packages import program

GOAL = 0.85
#: Each of these starts two multiply-adds of whole registers in a cycle, of floats or of bytes.
PER_CYCLE = 2
#: Without VNNI each product of int16 takes an addition too, and a core has three pipes for the two.
UNFUSED_PER_CYCLE = 1.5
CORES = {
    "neoverse-n1": target_for("neon-bf16", "aarch64-unknown-linux-gnu"),
    "cascadelake": target_for("avx512-avx512vbmi-avx512bf16", "x86_64-unknown-linux-gnu"),
    "neoverse-n2": target_for("neon", "aarch64-unknown-linux-gnu"),
    "znver3": target_for("avx2-avxvnni", "x86_64-unknown-linux-gnu"),
}
#: These stand for another kind of 16- or 8-bit arithmetic, and are rated on `precision` alone.
ONLY_ROUNDED = ("neoverse-n2", "znver3")
#: (side of the image, window, inputs, outputs)
CONVOLUTIONS = ((56, 3, 64, 64), (19, 3, 24, 96), (28, 1, 128, 256), (14, 1, 576, 96))
#: (rows, depth, columns)
PRODUCTS = ((128, 384, 1536), (197, 768, 768), ("n", 512, 512))

_MULTIPLY = re.compile(r"\b(fmla|[su]dot|bfdot|vfmadd\d+ps|vpdp\w+|vpmadd\w+)\b")
_STACK = re.compile(r"\[sp\b|\(%rsp\)")
_VECTOR = re.compile(r"\b[qv]\d+\b|%[xyz]mm")
_ITERATIONS = 200


@dataclass(frozen=True)
class Rating:
    core: str
    layer: str
    loop: list[str]
    share: float
    #: The instructions that touch the stack: any in this loop, and those of vectors in the others.
    spills: int

    @property
    def passed(self) -> bool:
        return self.share >= GOAL and not self.spills

    def __str__(self) -> str:
        return (
            f"{self.core:15} {self.layer:40} {_multiplies(self.loop):4} of {len(self.loop):3}"
            f" {self.share:5.0%} {self.spills:7}  {'ok' if self.passed else 'MISSED'}"
        )


def ratings(core: str) -> Iterator[Rating]:
    for layer, graph in _layers(core):
        loops = [loop for loop in _innermost_loops(graph, CORES[core]) if _multiplies(loop)]
        most = max(map(_multiplies, loops))
        main = max((loop for loop in loops if _multiplies(loop) == most), key=len)
        stack = [(loop, line) for loop in loops for line in loop if _STACK.search(line)]
        spills = sum(loop is main or bool(_VECTOR.search(line)) for loop, line in stack)
        is_unfused = "int16" in layer and not INT16.is_fused(CORES[core])
        peak = UNFUSED_PER_CYCLE if is_unfused else PER_CYCLE
        yield Rating(core, layer, main, most / peak / _cycles(main, core), spills)


def _layers(core: str) -> Iterator[tuple[str, Graph]]:
    if core not in ONLY_ROUNDED:
        yield from ((name, optimise(graph, CPU)) for name, graph in _graphs("float32", "int8"))
    for precision in ("16-bit", "8-bit"):
        for name, graph in _graphs("float32"):
            narrow = optimised(graph, Machine(CORES[core], precision=precision))
            op = narrow.nodes[-1].op
            if isinstance(op, Rounded) and (op.rounding.dot.depth == 2) == (precision == "16-bit"):
                yield name.replace("float32", f"to {op.rounding.dot.name}"), narrow


def _graphs(*dtypes: str) -> Iterator[tuple[str, Graph]]:
    for dtype in map(np.dtype, dtypes):
        for side, size, inputs, outputs in CONVOLUTIONS:
            x = Tensor((1, side, side, inputs), dtype)
            name = f"{dtype} conv {size}×{size}, {side}², {inputs}→{outputs}"
            yield name, _product(x, (outputs, size, size, inputs))
        for rows, depth, columns in PRODUCTS:
            x = Tensor((symbol(rows) if isinstance(rows, str) else rows, depth), dtype)
            yield f"{dtype} matmul {rows}×{depth}×{columns}", _product(x, (depth, columns))


def _product(x: Tensor, shape: tuple[int, ...]) -> Graph:
    b = Builder()
    weights = np.random.default_rng(0).integers(-127, 128, shape).astype(x.dtype)
    windows = (Window(shape[1]),) * 2
    if x.dtype.kind == "f":
        y = b.apply(Conv(windows) if x.rank == 4 else MatMul(), x, weights)
    else:
        op = IntegerConv(windows) if x.rank == 4 else IntegerMatMul()
        y = b.apply(op, x, weights, np.int8(3), np.int8(0))
    return b.finish([x], [y])


def _innermost_loops(graph: Graph, target: Target) -> Iterator[list[str]]:
    """The blocks of the products' kernels that branch back to their own start."""
    for kernel in plan(graph, target).kernels:
        if kernel.name.startswith(("transform", "round")):  # These only prepare for products.
            continue
        assembly = compile_assembly(str(kernel.trace("kernel", target)), target)
        for label, block in re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)+)", assembly, re.MULTILINE):
            lines = [x.strip() for x in block.splitlines() if re.match(r"\t[a-z]", x)]
            for end, line in enumerate(lines):
                if line.endswith(label):
                    yield [*lines[:end], line.replace(label, "loop")]


def _multiplies(loop: list[str]) -> int:
    return sum(bool(_MULTIPLY.match(line)) for line in loop)


def _cycles(loop: list[str], core: str) -> float:
    options = [f"-mtriple={CORES[core].triple}", f"-mcpu={core}", f"-iterations={_ITERATIONS}"]
    report = subprocess.run(
        [*program("llvm-mca-19", "llvm-19"), *options],
        input="\n".join(["loop:", *loop, ""]),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _ITERATIONS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--core", action="append", choices=CORES)
    parser.add_argument("--show", action="store_true", help="print each loop")
    options = parser.parse_args()
    print(f"{'core':15} {'layer':40} {'multiplies':>11} {'peak':>5} {'spills':>7}")
    passed = True
    for rating in (x for core in options.core or CORES for x in ratings(core)):
        print(rating, *(rating.loop if options.show else ()), sep="\n    ", flush=True)
        passed &= rating.passed
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
