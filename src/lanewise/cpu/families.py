"""The CPU back end, with every family's lowerings registered."""

from lanewise.cpu import (  # noqa: F401
    checksum,
    control,
    overlap_add,
    quantization,
    resize,
    rounding,
    split,
    support_vectors,
)
from lanewise.cpu.attention import cache, linear  # noqa: F401
from lanewise.cpu.attention import lowering as attention  # noqa: F401
from lanewise.cpu.depthwise import pooling  # noqa: F401
from lanewise.cpu.elementwise import lowering as elementwise  # noqa: F401
from lanewise.cpu.fourier import lowering as fourier  # noqa: F401
from lanewise.cpu.indexing import bags, search  # noqa: F401
from lanewise.cpu.indexing import lowering as indexing  # noqa: F401
from lanewise.cpu.lowering import CPU
from lanewise.cpu.product import floats, integers, narrow, transposed  # noqa: F401
from lanewise.cpu.product.low_bit import lowering as low_bit  # noqa: F401
from lanewise.cpu.recurrent import lowering as recurrent  # noqa: F401
from lanewise.cpu.reduction import lowering as reduction  # noqa: F401
from lanewise.cpu.rowwise import lowering as rowwise  # noqa: F401
from lanewise.cpu.sampling import grid, regions  # noqa: F401
from lanewise.cpu.selection import detection, non_zero, suppression, top_k  # noqa: F401
from lanewise.cpu.trees import lowering as trees  # noqa: F401

__all__ = ["CPU"]
