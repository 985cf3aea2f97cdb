"""Prints the share of the GPU's copy bandwidth that large activations, softmax and gemv reach.

    python scripts/gpu_bandwidth.py [MEBIBYTES]

The arrays are on the GPU, and should be far larger than its caches. Calls are queued one behind
another, so the time is the GPU's. The yardstick is the faster of the driver's copy and ours.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import lanewise as lw
from lanewise.bench.operator_cases import CORE_ACTIVATIONS
from lanewise.gpu.device import Copy, default_device

_CALLS, _TURNS = 30, 5
_CHANNELS = (2, 21, 128, 1000, 1001, 4096, 32000)
_DEPTHS = (512, 4096, 16384)


def seconds(call: Callable[[], object]) -> float:
    def turn(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        default_device().wait()
        return (time.perf_counter() - start) / calls

    turn(2)
    return statistics.median(turn(_CALLS) for _ in range(_TURNS))


def cases(values: np.ndarray) -> Iterator[tuple[str, Callable[[], object], int]]:
    """Each with the bytes that it must read and write."""
    x, positive = lw.to_device(values), lw.to_device(np.abs(values) + 0.01)
    for name in CORE_ACTIVATIONS:
        operands = [positive if name in ("log", "rsqrt") else x]
        if name == "prelu":
            operands = [lw.reshape(x, (4, 16, -1)), lw.to_device(values[:16])]
        yield name, partial(getattr(lw, name), *operands), 2 * x.nbytes

    def matrix(columns: int) -> lw.DeviceArray:
        rows = values.size // columns // 4 * 4
        return lw.to_device(values[: rows * columns].reshape(rows, columns))

    for a in map(matrix, _CHANNELS):
        yield f"softmax {a.shape}", partial(lw.softmax, a), 2 * a.nbytes
    for a in map(matrix, _DEPTHS):
        for trans, length in ((False, a.shape[1]), (True, a.shape[0])):
            call = partial(lw.gemv, a, lw.to_device(values[:length]), trans=trans)
            yield f"gemv {a.shape}{' transposed' * trans}", call, a.nbytes


def copy_bandwidth(size: int) -> float:
    device, x = default_device(), lw.to_device(np.ones(size // 4, np.float32))
    spare = device.allocate(size)
    copy = [Copy(x.memory.buffer, spare.buffer)]
    ours = seconds(partial(lw.reshape, x, -1))
    drivers = seconds(lambda: device.submit(device.encoded((), copy)))
    print(f"copy: ours {2e-9 * size / ours:.0f} GB/s, the driver's {2e-9 * size / drivers:.0f}")
    return 2 * size / min(ours, drivers)


def main(mebibytes: str = "1024") -> None:
    size = int(mebibytes) << 20
    print(default_device().name)
    bandwidth = copy_bandwidth(size)
    values = np.random.default_rng(0).random(size // 2, np.float32) * 10 - 5
    for dtype in map(np.dtype, ("float32", "float16")):
        for name, call, moved in cases(values[: size // dtype.itemsize].astype(dtype)):
            print(f"{dtype} {name:36} {moved / seconds(call) / bandwidth:4.0%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
