"""One mutant: how it is made, and what becomes of it."""

import importlib
import random
import warnings
import zlib
from functools import cache

import numpy as np

import lanewise as lw
from tests.fuzzing import damage, guards
from tests.fuzzing.onnx_seeds import BESIDE, BESIDE_BYTES

#: Low, so that what is within them is quick, and anything slow is a fault.
LIMITS = {
    "tensor_bytes": 1 << 20,
    "arena_bytes": 1 << 23,
    "unpacked_bytes": 1 << 20,
    "nodes": 1000,
    "loop_trips": 10,
    "kernel_instructions": 20_000,
}
_SPARE_MEMORY = 1 << 30


def format_named(name):
    return importlib.import_module(f"tests.fuzzing.{name}_damage")


def mutant(format_, seed, number):
    """The same bytes for the same arguments."""
    rng = random.Random(f"{seed} {number}")
    return damaged(rng, format_, rng.choice(seed_files(format_)))


@cache
def seed_files(format_):
    return [format_.to_bytes(seed) for seed in format_.seeds()]


def damaged(rng, format_, original):
    """Never just the file that it was given."""
    data = original
    if rng.random() < 0.85 and (model := format_.from_bytes(original)):
        for _ in range(rng.choice((1, 1, 2, 2, 3, 4))):
            format_.mutate(rng, model)
        data = format_.to_bytes(model)
    while data == original:
        data = damage.in_bytes(rng, data)
    return data


def furnish(folder):
    """Gives the path for models. Beside it lie weights, and a link to others outside its folder."""
    inner = folder / "model"
    inner.mkdir()
    (inner / BESIDE).write_bytes(BESIDE_BYTES)
    (folder / BESIDE).write_bytes(BESIDE_BYTES)
    (inner / "link").symlink_to(folder / BESIDE)
    return inner / "model"


def confine():
    """Guards the pages, and caps the memory, of a process that does nothing else."""
    import resource  # Windows has none, and its tests use the seeds.

    importlib.import_module("lanewise.cpu.schedule.tables")
    guards.install()
    warnings.simplefilter("ignore")
    lw.configure(threads=1)
    with open("/proc/self/statm") as status:  # noqa: PTH123
        used = int(status.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + _SPARE_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def ending(data, path):
    """ "result", or the stage and the class of an `lw.Error`. Any other exception is a finding."""
    rng = random.Random(zlib.crc32(data))
    path.write_bytes(data)
    stage = "load"
    try:
        if rng.random() < 0.05:  # Sizes near overflow get past the usual limits, but can't be run.
            lw.load(path, cache=False)
        with lw.configure(limits=LIMITS):
            model = lw.load(path, cache=rng.random() < 0.03)
            stage = "run"
            inputs = {x.name: _input(rng, x) for x in model.inputs}
            results = model.run(inputs)
            if rng.random() < 0.25:
                stage = "reference"
                _check_alike(results, lw.load(path, target="reference", cache=False).run(inputs))
    except lw.Error as error:
        public = (lw.ModelError, lw.UnsupportedError, lw.ArgumentError, lw.OutOfMemoryError)
        return f"{stage}: {next(kind for kind in public if isinstance(error, kind)).__name__}"
    return "result"


def _input(rng, info):
    open_size = rng.choice((0, 1, 2, 3, 3, 3, 9))
    shape = [n if isinstance(n, int) else open_size for n in info.shape]
    if np.prod([n or 1 for n in shape], dtype=float) > LIMITS["tensor_bytes"]:
        shape = [n if isinstance(n, int) else 1 for n in info.shape]
    if info.dtype.kind == "O":
        return np.full(shape, "a", object)
    values = np.resize(np.array([1, 0, 1, 1, 0], info.dtype), shape)
    return damage.elements(rng, values) if rng.random() < 0.3 else values


def _check_alike(results, expected):
    """Values are not compared: damaged scales and weights make any tolerance meaningless."""
    found, wanted = ([(y.ndim, y.dtype) for y in each.values()] for each in (results, expected))
    assert found == wanted, f"the kernels give {found}, and the reference {wanted}"
