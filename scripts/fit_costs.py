"""Fits the constants of `cpu/costs.py` to this CPU, and shows predicted beside measured times.

    python scripts/fit_costs.py [--layers 16] [--target avx2]

Seeded layers are timed by every algorithm that can compute them, and runs of layers with and
without a row pipeline. Nothing else should run meanwhile. The fit is least squares on logarithms,
with a weak pull towards today's values, which so stay where the samples say nothing.
"""

import argparse
import random
import timeit
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import lanewise as lw
from lanewise.cpu.costs import PIPES, Costs, Cpu
from lanewise.cpu.product import choice
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.roofline import measured_roofs
from lanewise.cpu.schedule.chains import Chain
from lanewise.lang.host import find_target
from lanewise.ops.integer_products import IntegerConv
from lanewise.ops.windows import Window
from lanewise.tracing.traced import record

#: How much a constant's change counts beside a sample's error.
PULL = 0.3
ROUNDS, NUDGE = 3, 0.1
ZERO_POINTS = np.uint8(128), np.int8(0)

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Sample:
    name: str
    measured: float
    predicted: Callable[[Cpu], float]


def noise(*shape: int) -> np.ndarray:
    return rng.normal(size=shape).astype(np.float32)


class Bench:
    def __init__(self, cpu: Cpu) -> None:
        roofs = measured_roofs(cpu.name, 1)
        assert roofs is not None, "the reference target has no costs"
        self.cpu, self.hertz = cpu, roofs.flops / (2 * PIPES * cpu.lanes)

    def cycles(self, function: Callable[..., Any], x: np.ndarray) -> float:
        with lw.configure(threads=1, target=self.cpu.name):
            run = partial(lw.trace(function, x), x)
        return min(timeit.repeat(run, number=1, repeat=30)) * self.hertz

    def products(self, name: str, function: Callable[..., Any], x: np.ndarray) -> Iterator[Sample]:
        """One sample for each family that can compute the function's layer."""
        for family in choice.FAMILIES:
            layers: list[Layer] = []

            def forced(layer: Layer, cpu: Cpu, family: Any = family, seen: Any = layers) -> Any:
                seen.append(layer)
                if algorithm := family(layer, cpu):
                    return algorithm
                raise LookupError

            try:
                with mock.patch.object(choice, "choose", forced):
                    cycles = self.cycles(function, x)
            except LookupError:
                continue
            estimate = partial(
                lambda cpu, f, layer: f(layer, cpu).cycles, f=family, layer=layers[0]
            )
            yield Sample(f"{name}, {family.__name__}", cycles, estimate)

    def pipeline(self, side: int, channels: int) -> Iterator[Sample]:
        wide, each = noise(4 * channels, 1, 1, channels), noise(3, 3, 4 * channels)
        narrow, x = noise(channels, 1, 1, 4 * channels), noise(1, side, side, channels)

        def block(x: Any) -> Any:
            return lw.conv2d(lw.depthwise_conv2d(lw.conv2d(x, wide), each, padding="same"), narrow)

        chains, gain = list[Chain](), Chain.gain
        with mock.patch.object(Chain, "gain", return_value=-1):
            apart = self.cycles(block, x)
        with mock.patch.object(Chain, "gain", lambda x, _: chains.append(x) or len(x.nodes) ** 2):
            joined = self.cycles(block, x)
        longest = max(chains, key=lambda chain: len(chain.nodes))
        if np.isfinite(gain(longest, self.cpu)):
            name = f"{side}×{side}×{channels} bottleneck, in a pipeline"
            yield Sample(name, joined, lambda cpu: max(apart - gain(longest, cpu), apart / 4))


def samples(bench: Bench, count: int) -> Iterator[Sample]:
    pick = random.Random(0).choice
    for number in range(count):
        size, depth = pick([1, 3, 3]), pick([16, 32, 64, 128, 256])
        side = pick([n for n in (7, 14, 28, 56, 112) if n * depth <= 4096])
        filters = noise(pick([depth // 2 + 8, depth, 2 * depth]), size, size, depth)
        x, name = noise(1, side, side, depth), f"{side}×{side} by {filters.shape}"
        if number % 3 == 2:
            steps = np.clip(np.rint(30 * filters), -127, 127).astype(np.int8)

            conv = IntegerConv((Window.same(side, size),) * 2)
            build = partial(lambda b, q, op, w: b.apply(op, q, w, *ZERO_POINTS), op=conv, w=steps)
            q = (40 * abs(x)).astype(np.uint8)
            yield from bench.products(f"{name} in 8 bits", partial(record, build), q)
            continue
        if size == 1:
            filters *= rng.random(filters.shape) < pick([0.1, 0.3, 0.5])
        yield from bench.products(name, partial(lw.conv2d, filters=filters, padding="same"), x)
    for side in (32, 64, 128)[: count // 4]:
        yield from bench.pipeline(side, pick([8, 16, 24]))


def errors(found: list[Sample], cpu: Cpu, costs: Costs) -> np.ndarray:
    """The logarithm of each sample's predicted over its measured time."""
    return np.log([x.predicted(replace(cpu, costs=costs)) / x.measured for x in found])


def fitted(found: list[Sample], cpu: Cpu) -> Costs:
    """By Gauss-Newton, in the logarithms of the constants."""
    names, start = zip(*asdict(cpu.costs).items(), strict=True)
    change, identity = np.zeros(len(names)), np.eye(len(names))

    def costs(change: np.ndarray) -> Costs:
        return Costs(**dict(zip(names, (start * np.exp(change)).tolist(), strict=True)))

    for _ in range(ROUNDS):
        now = errors(found, cpu, costs(change))
        slopes = [(errors(found, cpu, costs(change + NUDGE * x)) - now) / NUDGE for x in identity]
        system = np.vstack([np.transpose(slopes), PULL * identity])
        change -= np.linalg.lstsq(system, np.concatenate([now, PULL * change]))[0]
    return costs(change)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--target")
    options = parser.parse_args()
    cpu = Cpu.of(find_target(options.target))
    found = list(samples(Bench(cpu), options.layers))
    costs = fitted(found, cpu)
    before, after = (errors(found, cpu, each) for each in (cpu.costs, costs))

    print(f"{'thousands of cycles':60}{'measured':>10}{'today':>10}{'fitted':>10}")
    for sample, *logs in zip(found, before, after, strict=True):
        figures = sample.measured / 1000 * np.exp([0, *logs])
        print(f"{sample.name:60}" + "".join(f"{x:10.0f}" for x in figures))
    print(
        f"{'mean error':70}" + "".join(f"{np.expm1(abs(x).mean()):10.0%}" for x in (before, after))
    )
    for name, value in asdict(costs).items():
        print(f"{name:70}{getattr(cpu.costs, name):10.3g}{value:10.3g}")


if __name__ == "__main__":
    main()
