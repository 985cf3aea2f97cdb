"""The names that `lanewise` exports. It imports this module when one of them is first used."""

from typing import TYPE_CHECKING

from lanewise.api.custom_activations import activation
from lanewise.api.custom_ops import custom_op
from lanewise.api.devices import DeviceArray, to_device
from lanewise.api.jitting import jit
from lanewise.api.loading import load
from lanewise.api.maps import public_function as _public
from lanewise.api.model import Model
from lanewise.api.operators.activations import gelu, prelu, relu_clipped
from lanewise.api.operators.arithmetic import (
    abs,
    add,
    ceil,
    clip,
    cos,
    divide,
    maximum,
    minimum,
    multiply,
    power,
    round,
    sign,
    sin,
    sqrt,
    square,
    subtract,
    where,
)
from lanewise.api.operators.images import (
    avg_pool2d,
    conv2d,
    conv2d_transpose,
    depthwise_conv2d,
    max_pool2d,
    resize,
)
from lanewise.api.operators.movement import (
    broadcast_to,
    cast,
    concat,
    gather,
    pad,
    reshape,
    stack,
    transpose,
)
from lanewise.api.operators.products import attention, gemv, matmul
from lanewise.api.operators.quantization import dequantize, quantize
from lanewise.api.operators.reductions import (
    all,
    any,
    argmax,
    argmin,
    cumsum,
    max,
    mean,
    min,
    prod,
    sum,
    top_k,
)
from lanewise.api.operators.rows import layer_norm, log_softmax, rms_norm, softmax
from lanewise.api.operators.splitting import split_v
from lanewise.api.preparing import prepare
from lanewise.api.settings import configure
from lanewise.api.traced_model import trace
from lanewise.base.errors import (
    ArgumentError,
    DeviceError,
    Error,
    LimitError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from lanewise.graph import Quant
from lanewise.ops import activations as _activations
from lanewise.ops import elementary as _elementary
from lanewise.ops import rounding as _rounding

if TYPE_CHECKING:  # `lanewise` imports these apart, since few programs need what they bring.
    from lanewise.api.language.model import LanguageModel
    from lanewise.api.libraries import export
    from lanewise.api.pytorch.modules import from_torch
    from lanewise.api.tuning.tuner import tune

elu = _public(_activations.elu)
erf = _public(_elementary.erf)
exp = _public(_elementary.exp)
floor = _public(_rounding.floor)
hard_sigmoid = _public(_activations.hard_sigmoid)
hard_swish = _public(_activations.hard_swish)
leaky_relu = _public(_activations.leaky_relu)
log = _public(_elementary.log)
mish = _public(_activations.mish)
relu = _public(_activations.relu)
relu6 = _public(_activations.relu6)
rsqrt = _public(_elementary.rsqrt)
selu = _public(_activations.selu)
sigmoid = _public(_activations.sigmoid)
silu = _public(_activations.silu)
softplus = _public(_activations.softplus)
softsign = _public(_activations.softsign)
swish = _public(_activations.swish)
tanh = _public(_activations.tanh)

__all__ = [
    "ArgumentError",
    "DeviceArray",
    "DeviceError",
    "Error",
    "LanguageModel",
    "LimitError",
    "Model",
    "ModelError",
    "OutOfMemoryError",
    "Quant",
    "UnsupportedError",
    "abs",
    "activation",
    "add",
    "all",
    "any",
    "argmax",
    "argmin",
    "attention",
    "avg_pool2d",
    "broadcast_to",
    "cast",
    "ceil",
    "clip",
    "concat",
    "configure",
    "conv2d",
    "conv2d_transpose",
    "cos",
    "cumsum",
    "custom_op",
    "depthwise_conv2d",
    "dequantize",
    "divide",
    "elu",
    "erf",
    "exp",
    "export",
    "floor",
    "from_torch",
    "gather",
    "gelu",
    "gemv",
    "hard_sigmoid",
    "hard_swish",
    "jit",
    "layer_norm",
    "leaky_relu",
    "load",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "multiply",
    "pad",
    "power",
    "prelu",
    "prepare",
    "prod",
    "quantize",
    "relu",
    "relu6",
    "relu_clipped",
    "reshape",
    "resize",
    "rms_norm",
    "round",
    "rsqrt",
    "selu",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "softsign",
    "split_v",
    "sqrt",
    "square",
    "stack",
    "subtract",
    "sum",
    "swish",
    "tanh",
    "to_device",
    "top_k",
    "trace",
    "transpose",
    "tune",
    "where",
]  # fmt: skip
