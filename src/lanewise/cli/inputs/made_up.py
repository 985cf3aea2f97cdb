"""Inputs for the commands that time, check or compile a model, where values hardly matter."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.inputs.arrays import fits
from lanewise.cli.inputs.feeds import Feeds
from lanewise.cli.inputs.preparation import Preparation
from lanewise.cli.inputs.sizing import required_shapes
from lanewise.cli.terminal import shape_text, tensor_text
from lanewise.graph import OpenSizeError, TensorInfo

Shapes = Mapping[str, tuple[int, ...]]

#: For open sizes. Most strides divide the usual one, and some models need another.
_USUAL_LENGTH, _LONGER, _ODD_LENGTHS = 64, (512, 224), (1, 16_000)
#: For an input whose rank is open.
_SHAPES = ((64,), (1, 64), (1, 64, 64), (1, 3, 64, 64), (1, 64, 64, 3))
_MOST_ELEMENTS = 1 << 24
_RATE, _LENGTH = re.compile(r"sr|sampl\w*_?rate", re.I), re.compile(r"\w*len(gth)?s?", re.I)


def feeds_for_timing(model: lw.Model, files: Sequence[str], shapes: Sequence[str]) -> Feeds:
    """From the files that are given, and made up for the other inputs.

    Open sizes are the first that the model runs on, or if there are none the usual ones.
    """
    given = Feeds(model, Preparation())
    for file in given.add_named(files):
        given.add_file(file)
    known = shapes_from(shapes, model) | {name: x.shape for name, x in given.arrays.items()}
    free = [x for x in model.inputs if x.name not in known]
    tried: list[Shapes] = [{x.name: likely_shape(x) for x in free}]
    usual = _completed(given, tried[0], known)
    if not any(x.any_rank or _open_axes(x) for x in free) or _runs(usual):
        return usual
    for guess in _other_shapes(usual, free):
        if guess not in tried and max(map(math.prod, guess.values())) <= _MOST_ELEMENTS:
            tried.append(guess)
            if _runs(feeds := _completed(given, guess, known)):
                return feeds
    return usual


def _open_axes(info: TensorInfo) -> list[int]:
    return [axis for axis, size in enumerate(info.shape) if not isinstance(size, int)]


def _runs(feeds: Feeds) -> bool:
    with suppress(lw.Error):
        feeds.model.clone().run(feeds.arrays)
        return True
    return False


def _other_shapes(usual: Feeds, free: Sequence[TensorInfo]) -> Iterator[Shapes]:
    for length in _LONGER:
        yield {x.name: likely_shape(x, length) for x in free}
    with suppress(OpenSizeError, lw.Error):
        yield required_shapes(usual.model, usual.arrays, [x.name for x in free])
    for length in _ODD_LENGTHS:
        yield {x.name: likely_shape(x, length) for x in free}
    for shape in _SHAPES:
        yield {x.name: shape if x.any_rank else likely_shape(x) for x in free}


def _completed(given: Feeds, guess: Shapes, known: Shapes) -> Feeds:
    feeds = replace(given, arrays=dict(given.arrays), assumed=list(given.assumed))
    shapes = {**guess, **known}
    sizes = [shapes[x.name][axis] for x in given.model.inputs for axis in _open_axes(x)]
    for info in given.missing:
        shape = shapes[info.name]
        feeds.arrays[info.name], what = _made_up(info, shape, max(sizes, default=1))
        is_sure = info.name in known or (shape == info.shape and not info.any_rank)
        feeds.assumed.append(f"{info.name} is {what}{'' if is_sure else ' (see --shape)'}")
    return feeds


def _made_up(info: TensorInfo, shape: tuple[int, ...], length: int) -> tuple[Any, str]:
    """A value, and what it is. Plain integers are ones, which are valid as indices and as masks,
    unless they are named as a sample rate or as the `length` of the other inputs."""
    if container := info.container:
        if container.kind != "sequence":
            return {} if container.kind == "map" else None, "empty"
        item, what = _made_up(container.element, likely_shape(container.element), length)
        return [item], f"a list of one item, {what}"
    random = np.random.default_rng(0)
    values: Any
    if info.dtype.kind == "O":
        values, kind = "text", "text"
    elif info.dtype.kind == "f":
        values, kind = random.random(shape), "noise"
    elif info.dtype.kind in "iu" and (info.quant or info.dtype.itemsize == 1):
        limits = np.iinfo(info.dtype)
        values, kind = random.integers(limits.min, limits.max, shape), "noise"
    elif info.dtype.kind in "iu" and len(shape) <= 1 and _RATE.fullmatch(info.name):
        values, kind = Preparation().rate, str(Preparation().rate)
    elif info.dtype.kind in "iu" and len(shape) <= 1 and _LENGTH.fullmatch(info.name):
        values, kind = length, str(length)
    else:
        values, kind = 1, "ones"
    return np.full(shape, values, info.dtype), f"{kind} of shape {shape_text(shape)}"


def likely_shape(info: TensorInfo, length: int = _USUAL_LENGTH) -> tuple[int, ...]:
    """With a batch of one, and `length` for other open sizes."""

    def likely(axis: int, size: int | str | None) -> int:
        # A recurrent layer's state has its batch second, between two fixed sizes.
        is_between = axis == 1 and [type(x) is int for x in info.shape] == [True, False, True]
        is_batch = not axis or "batch" in str(size).lower() or (is_between and info.shape[0] != 1)
        return size if isinstance(size, int) else 1 if is_batch else length

    return tuple(map(likely, range(len(info.shape)), info.shape))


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
