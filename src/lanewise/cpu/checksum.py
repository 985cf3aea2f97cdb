"""The checksum of blocks of memory."""

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import always
from lanewise.lang import Array, Lanes, Var, Work, kernel, splat
from lanewise.lang.control import loop
from lanewise.lang.index import least
from lanewise.ops.checksum import FACTOR, ROWS, TURN, WORDS, Checksum


@kernel
def checksum(work: Work, x: Array, y: Array) -> None:
    """A row is several registers, which hide the latency of each other's products."""
    words = Lanes.whole(0, WORDS)
    for block in work:
        state = Var(splat(0, x.dtype, WORDS))
        for row in loop(block * ROWS, least((block + 1) * ROWS, x.shape[0])):
            mixed = (state.value ^ x[row, words]) * FACTOR
            state.value = mixed << TURN | mixed >> 32 - TURN
        y[block, words] = state.value


@CPU.lowers(Checksum, when=always)
def lower_checksum(op: Checksum, plan: Plan, x: View, *, out: Output[View]) -> None:
    plan.run(checksum(x=x, y=out.array), items=out.shape[0], cycles=x.size // 2)
