"""Every fitted constant, in cycles or in bytes a cycle. `scripts/fit_costs.py` fits them again.

They were fitted on Zen 3 and Zen 4. They choose among ways of computing, and no result needs them.
"""

from dataclasses import dataclass, field, fields

from lanewise.lang import Target
from lanewise.lang.dots import INT16, Dot
from lanewise.lang.isa import isa
from lanewise.ops.rounded import Rounding

#: Today's big cores start two multiply-adds and two loads a cycle, and finish one in four cycles.
PIPES, LATENCY = 2, 4
#: So it takes this many independent sums to keep one busy.
IN_FLIGHT = PIPES * LATENCY


@dataclass(frozen=True)
class Costs:
    #: Bytes a cycle from the L2 cache, from beyond it, from memory, and from another core.
    l2_rate: float = 24
    far_rate: float = 10
    memory_rate: float = 4
    core_to_core_rate: float = 24
    #: A model with a layer of so many bytes is unlikely to fit any cache.
    large_layer: float = 8 << 20

    #: A dot product that multiplies and then adds, for each instruction that multiplies.
    unfused_dot: float = 0.62
    #: One that sums bytes in pairs, and widening those sums.
    byte_pairs: float = 0.7
    widening: float = 0.37
    #: Multiply-adds a cycle over a whole float layer.
    direct_rate: float = 1.9

    #: Rounding a vector of activations to bfloat16 or to integers, and finding a block's scale.
    to_bfloat16: float = 0.5
    to_integers: float = 3
    block_scale: float = 12
    #: Scaling one vector of a block's sums, for each lane of its trailer.
    scaled_sum: float = 1
    #: Attention's work on a vector of scores, besides its products.
    softmax: float = 10
    #: Any step, however little it does.
    step: float = 100

    #: The part of a load's time that arithmetic does not hide.
    float_load: float = 0.15
    int8_load: float = 0.2
    #: Starting and ending a register tile.
    float_tile: float = 8
    int8_tile: float = 12
    #: Adding up the partial sums in two vectors.
    lane_sum: float = 1.25
    #: Picking one pixel's bytes.
    pick: float = 0.125

    #: Transforming one vector at one point of a patch.
    winograd_transform: float = 2
    #: Bytes of spectra a cycle, where they fit L1, L2 or neither.
    spectra_l1_rate: float = 256
    spectra_l2_rate: float = 64
    spectra_far_rate: float = 12
    #: How much longer than estimated Winograd's algorithm takes, beside the direct sum.
    winograd_excess: float = 1 / 0.85

    #: For the sparse product: a load, the loads of a weight, starting a run of them, and
    #: transposing a vector.
    sparse_load: float = 0.6
    sparse_weight_loads: float = 1.5
    sparse_run: float = 6
    sparse_transpose: float = 2.5

    #: Calling one layer of a chain for a row.
    layer_call: float = 60
    #: Bytes of a tensor whose writing and reading cost one cycle more than a ring's would: for one
    #: that stays in the L2 cache, and one that doesn't.
    ring_l2_rate: float = 160
    ring_far_rate: float = 40

    #: Handing out one unit of a step that threads share, and moving the step's data between cores.
    unit: int = 750
    meeting: int = 4_000
    #: A run with less than this to share would spend its gain on waking the workers.
    waking_workers: int = 36_000
    #: A shorter run stays inside its host: getting the GIL back can take far longer than the run.
    leaving_host: int = 40_000

    def dot(self, dot: Dot, target: Target, together: int = 1) -> float:
        """For one vector. Pairs of bytes are widened once for so many steps `together`."""
        if dot.in_pairs:
            return self.byte_pairs + self.widening / together
        if dot == INT16 and not dot.is_fused(target):
            return self.unfused_dot * isa(target).int16_multiplies
        return 1 / PIPES

    def rounding(self, rounding: Rounding, length: int, target: Target) -> float:
        """For a row of activations."""
        if not rounding.trailer:
            return self.to_bfloat16 * length / target.lanes
        return self.to_integers * length / target.lanes + self.block_scale * length / rounding.block

    def with_fetching(self, cycles: float, weight_bytes: int) -> float:
        """For weights from beyond the L2 cache. Arithmetic hides about half of what it could."""
        rate = self.memory_rate if weight_bytes > self.large_layer else self.far_rate
        return max(cycles, weight_bytes / rate) + min(cycles, weight_bytes / rate) / 2


@dataclass(frozen=True)
class Cpu(Target):
    """A target as a plan sees it: with what things cost there."""

    costs: Costs = field(default_factory=Costs)

    @staticmethod
    def of(target: Target) -> "Cpu":
        return Cpu(**{x.name: getattr(target, x.name) for x in fields(target)})
