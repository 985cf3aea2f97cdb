"""Lays a low-bit matrix out in panels, in no more bytes than its encoding takes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.memory import address_of
from lanewise.cpu.product.low_bit.panels import EACH_BYTE, BitPlanes, FloatPanels, Panels, planes
from lanewise.graph import NDArray, View
from lanewise.graph.dims import ceil_div, round_up
from lanewise.graph.tensor import F32, U8, U32
from lanewise.ops.encodings import BlockEncoding, Blocks, Encoding, narrowest
from lanewise.ops.low_bit import SMALLEST_BLOCK

#: Rows are decoded in pieces of about so many bytes, whose temporaries stay in the cache.
_PIECE_BYTES = 1 << 17


def block_size(blocks: Blocks) -> int:
    finest = blocks.scales if blocks.scale_factors is None else blocks.scale_factors
    return int(blocks.levels.shape[1] // finest.shape[1])


def pack(
    encoding: Encoding, parts: Sequence[NDArray], width: int, *, signed_bytes: bool
) -> Panels[View] | FloatPanels[View]:
    """With `signed_bytes`, levels of 8 bits become int8."""
    if not isinstance(encoding, BlockEncoding):
        return FloatPanels(**_interleaved({"values": parts[0]}, width))
    rows = max(_PIECE_BYTES // parts[0][0].nbytes, 1)

    def blocks(start: int, stop: int) -> Blocks:
        own = encoding.blocks(*(part[start:stop] for part in parts))
        # A plane of one bit would not fill a word in a short run.
        is_short = block_size(own) % (2 * SMALLEST_BLOCK) != 0
        return replace(own, bits=round_up(own.bits, 2)) if is_short else own

    first = blocks(0, 1)
    is_signed = signed_bytes and first.bits == 8
    pieces = [_fields(blocks(at, at + rows), is_signed) for at in range(0, len(parts[0]), rows)]
    fields = {name: np.concatenate([x[name] for x in pieces]) for name in pieces[0]}
    views = _interleaved({name: narrowest(x) for name, x in fields.items()}, width)
    levels = BitPlanes(views.pop("levels"), first.bits, is_signed)
    factors = None
    if "factors" in views:
        factors = BitPlanes(views.pop("factors"), first.factor_bits, first.factor_bits == 8)
    zero_point = 0 if "zero_points" in views else int(first.zero_points) - 128 * is_signed
    return Panels(levels, first.bits, zero_point, **views, factors=factors)


def _fields(blocks: Blocks, is_signed: bool) -> dict[str, NDArray]:
    """The fields of `Panels`, each as (column, group, …)."""
    (rows, groups), run = blocks.scales.shape, math.gcd(block_size(blocks), 2 * SMALLEST_BLOCK)
    fields = {"scales": blocks.scales}
    if isinstance(blocks.zero_points, np.ndarray):
        fields["zero_points"] = blocks.zero_points.astype(F32) - 128 * is_signed
    if blocks.offsets is not None:
        fields["offsets"] = blocks.offsets
    if factors := [x for x in (blocks.scale_factors, blocks.offset_factors) if x is not None]:
        joined = np.concatenate([x.reshape(rows, groups, -1) for x in factors], -1)
        fields["factors"] = _in_planes(joined.view(U8), blocks.factor_bits)
    levels = blocks.levels ^ 128 if is_signed else blocks.levels
    return fields | {"levels": _in_planes(levels.reshape(rows, groups, -1, run), blocks.bits)}


def _in_planes(numbers: NDArray, bits: int) -> NDArray:
    """Bytes along the last axis as the words of `BitPlanes`."""
    quads, words = np.ascontiguousarray(numbers).view(U32), []
    for lowest, size in planes(bits):
        plane, count = quads >> lowest & ((1 << size) - 1) * EACH_BYTE, 8 // size
        words.append(sum(plane[..., field::count] << field * size for field in range(count)))
    return np.concatenate(words, -1)


def _interleaved(fields: dict[str, NDArray], width: int) -> dict[str, View]:
    """Each (column, group, …) as a view (panel, group, …, column) of one array of records."""
    record = np.dtype([(name, x.dtype, (*x.shape[2:], width)) for name, x in fields.items()])
    columns, groups = next(iter(fields.values())).shape[:2]
    records = np.zeros((ceil_div(columns, width), groups), record)
    whole, views = View.of(records.view(U8)), {}
    for name, x in fields.items():
        by_column = np.moveaxis(records[name], -1, 1)
        full, rest = divmod(columns, width)
        by_column[:full] = x[: full * width].reshape(full, width, *x.shape[1:])
        by_column[full:, :rest] = x[full * width :]
        strides = tuple(stride // x.itemsize for stride in records[name].strides)
        offset = (address_of(records[name]) - address_of(records)) // x.itemsize
        views[name] = View(whole.buffer, x.dtype, records[name].shape, strides, offset)
    return views
