"""Inputs for the commands that time, check or compile a model, where values hardly matter."""

import re
from collections.abc import Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.inputs.arrays import fits
from lanewise.cli.inputs.feeds import Feeds
from lanewise.cli.inputs.preparation import Preparation
from lanewise.cli.terminal import shape_text, tensor_text
from lanewise.graph import NDArray, TensorInfo


def feeds_for_timing(model: lw.Model, files: Sequence[str], shapes: Sequence[str]) -> Feeds:
    """From the files that are given, and made up for the other inputs."""
    feeds = Feeds(model, Preparation())
    for file in feeds.add_named(files):
        feeds.add_file(file)
    given = shapes_from(shapes, model)
    for info in feeds.missing:
        shape = given.get(info.name) or likely_shape(info)
        values, kind = _made_up(info, shape)
        feeds.arrays[info.name] = np.asarray(values, info.dtype)
        advice = "" if shape == info.shape or info.name in given else " (see --shape)"
        feeds.assumed.append(f"{info.name} is {kind} of shape {shape_text(shape)}{advice}")
    return feeds


def _made_up(info: TensorInfo, shape: tuple[int, ...]) -> tuple[NDArray, str]:
    """Plain integers are ones, which are valid as indices and as masks."""
    random = np.random.default_rng(0)
    if info.dtype.kind == "f":
        return random.random(shape), "noise"
    if info.dtype.kind in "iu" and (info.quant or info.dtype.itemsize == 1):
        limits = np.iinfo(info.dtype)
        return random.integers(limits.min, limits.max, shape), "noise"
    return np.ones(shape), "ones"


def likely_shape(info: TensorInfo) -> tuple[int, ...]:
    """With a batch of one, and 64 for other open sizes, which most strides divide."""
    sizes = enumerate(info.shape)
    return tuple(size if isinstance(size, int) else 64 if axis else 1 for axis, size in sizes)


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,9}([x×,][0-9]{1,9})*", text):
        raise lw.ArgumentError(f"--shape has {text!r}, but takes sizes, as in 1x3x48x320")
    return tuple(map(int, re.split("[x×,]", text)))


def shapes_from(texts: Sequence[str], model: lw.Model) -> dict[str, tuple[int, ...]]:
    """From the texts of `--shape`. One without a name is for each open input that it fits."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts:
        if not (fitting := inputs_for(text, model)):
            taken = ", ".join(map(tensor_text, model.inputs))
            raise lw.ArgumentError(f"--shape {text} fits no input: the model takes {taken}")
        shapes |= fitting
    return shapes


def inputs_for(text: str, model: lw.Model) -> dict[str, tuple[int, ...]]:
    """The inputs that one `--shape` fits, each with that shape."""
    name, _, sizes = text.rpartition("=")
    shape = parse_shape(sizes)
    return {x.name: shape for x in model.inputs if name in ("", x.name) and fits(shape, x)}
