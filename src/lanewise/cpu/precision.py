"""The arithmetics that the CPU offers for a float layer."""

from lanewise.cpu.attention.lowering import attention_options
from lanewise.cpu.costs import Cpu
from lanewise.cpu.families import CPU
from lanewise.cpu.product.narrow import product_options
from lanewise.graph import Node
from lanewise.lang import Target
from lanewise.ops.attention import Attention
from lanewise.passes.narrowing import Option


def options(node: Node, target: Target) -> list[Option]:
    offer = attention_options if isinstance(node.op, Attention) else product_options
    return offer(node, Cpu.of(target)) if CPU.has_kernel(node) else []
