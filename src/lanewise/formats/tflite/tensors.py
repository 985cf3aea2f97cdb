"""What a file says of one tensor: its quantisation, and its data in any encoding."""

import math

import numpy as np

from lanewise.base.errors import ModelError
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.flatbuffer import Variant
from lanewise.graph import NDArray, Quant
from lanewise.graph.dims import dense_strides


def quant_of(tensor: schema.Tensor) -> Quant | None:
    """Converters leave parameters on floats and on indices too, where they mean nothing."""
    given, dtype = tensor.quantization, schema.DTYPES.get(tensor.type)
    if given is None or not given.scale or dtype is None or dtype.kind not in "iu":
        return None
    if dtype.itemsize > 2 and not any(given.scale):
        return None
    scales, zero_points = given.scale, given.zero_point or (0,)
    if len(zero_points) not in (1, len(scales)):
        raise ModelError(f"there are {len(scales)} scales, but {len(zero_points)} zero points")
    if not (min(scales) >= 0 and math.isfinite(sum(scales))):
        wrong = next(scale for scale in scales if not 0 <= scale < math.inf)
        raise ModelError(f"a scale is {wrong}, but must be finite and not negative")
    limits = np.iinfo(dtype)
    for extreme in (min(zero_points), max(zero_points)):
        if not limits.min <= extreme <= limits.max:
            raise ModelError(f"the zero point {extreme} does not fit {dtype}")
    if len(scales) == 1:
        return Quant(scales[0], zero_points[0])
    # An old converter gave a bias the axis of its filters.
    axis = 0 if len(tensor.shape) == 1 else given.quantized_dimension
    if not 0 <= axis < len(tensor.shape) or tensor.shape[axis] != len(scales):
        raise ModelError(f"{len(scales)} scales do not fit axis {axis} of the shape {tensor.shape}")
    return Quant(scales, zero_points * (len(scales) // len(zero_points)), axis)


def range_of(tensor: schema.Tensor) -> tuple[int, int]:
    """The least and the greatest value of an integer tensor, which may have under 8 bits."""
    dtype = schema.DTYPES[tensor.type]
    bits = schema.PACKED_BITS.get(tensor.type, 8 * dtype.itemsize)
    least = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    return least, least + 2**bits - 1


def stored_size(tensor: schema.Tensor, count: int) -> int:
    """The bytes that `count` elements take in a file."""
    bits = 16 if tensor.type == schema.BFLOAT16 else 8 * schema.DTYPES[tensor.type].itemsize
    return (count * schema.PACKED_BITS.get(tensor.type, bits) + 7) // 8


def value_of(tensor: schema.Tensor, raw: NDArray) -> NDArray:
    """The tensor's elements. Where they are stored plainly, they share the file's memory."""
    if tensor.sparsity is None:
        return _elements(tensor, raw, math.prod(tensor.shape)).reshape(tensor.shape)
    places = _sparse_places(tensor.shape, tensor.sparsity)
    dense = np.zeros(tensor.shape, schema.DTYPES[tensor.type])
    dense.reshape(-1)[places] = _elements(tensor, raw, places.size)
    return dense


def _elements(tensor: schema.Tensor, raw: NDArray, count: int) -> NDArray:
    dtype, size = schema.DTYPES[tensor.type], stored_size(tensor, count)
    if raw.size < size:
        raise ModelError(f"{count} elements take {size} bytes, but the buffer has {raw.size}")
    raw = raw[:size]
    if bits := schema.PACKED_BITS.get(tensor.type):
        at_top = np.stack([raw << shift for shift in range(8 - bits, -1, -bits)], axis=-1)
        return (at_top.view(dtype) >> (8 - bits)).reshape(-1)[:count]
    if tensor.type == schema.BFLOAT16:
        return (raw.view("<u2").astype(np.uint32) << 16).view(dtype)
    if dtype.kind == "b":
        return raw.astype(dtype)
    return np.require(raw.view(dtype.newbyteorder("<")), dtype, "A")


def _sparse_places(shape: tuple[int, ...], sparsity: schema.Sparsity) -> NDArray:
    """The flat index of each stored element.

    Some axes are cut into blocks, which adds an axis for each. The axes are then walked in
    `traversal_order`, each either whole or by a list of indices for every element of the last.
    """
    order, blocked, levels = sparsity.traversal_order, sparsity.block_map, sparsity.dim_metadata
    rank = len(shape)
    _require(all(shape), f"the shape {shape} is empty")
    _require(sorted(order) == list(range(rank + len(blocked))), f"{order} is no order of the axes")
    _require(len(levels) == len(order), f"{len(order)} axes have {len(levels)} descriptions")
    sizes, strides = list(shape), list(dense_strides(shape))
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].dense_size
        fits = 0 <= axis < rank and block > 0 and sizes[axis] % block == 0
        _require(fits, f"blocks of {block} do not fit axis {axis} of {shape}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    places: NDArray = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.format == 0:
            _require(level.dense_size == sizes[axis], f"axis {axis} is not {level.dense_size} long")
            places = np.add.outer(places, np.arange(sizes[axis]) * strides[axis]).reshape(-1)
        else:
            counts, indices = (
                np.diff(index_list(level.array_segments)),
                index_list(level.array_indices),
            )
            fits = counts.size == places.size and counts.sum() == indices.size
            fits = fits and bool(np.all((counts >= 0) & (counts <= sizes[axis])))
            _require(fits, f"the segments of axis {axis} do not fit its indices")
            inside = np.all((indices >= 0) & (indices < sizes[axis]))
            _require(bool(inside), f"an index of axis {axis} is outside its size, {sizes[axis]}")
            places = np.repeat(places, counts) + indices * strides[axis]
    return places


def index_list(stored: Variant | None) -> NDArray:
    values = stored.fields.get("values") if stored else None
    return np.asarray(() if values is None else values, np.int64)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ModelError(f"in its sparse encoding, {message}")
