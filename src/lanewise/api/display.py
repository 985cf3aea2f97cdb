"""How a model shows itself, at a prompt and in a notebook. Names from its file stay text."""

from collections.abc import Sequence
from html import escape

from lanewise.graph import Source, TensorInfo

_MOST_LISTED = 6


def as_text(source: Source, target: str, threads: int) -> str:
    def listed(infos: Sequence[TensorInfo]) -> str:
        shown = [f"{x.name!r}: {x.type_name}{_shape_text(x)}" for x in infos[:_MOST_LISTED]]
        more = len(infos) - len(shown)
        return ", ".join([*shown, f"and {more} more"] if more else shown)

    return (
        f"<lanewise.Model ({listed(source.inputs)}) -> ({listed(source.outputs)}), "
        f"{source.format}, target={target!r}, threads={threads}>"
    )


def as_html(source: Source, target: str, threads: int) -> str:
    def row(kind: str, *cells: object) -> str:
        # In <code>, a notebook doesn't take dollar signs for mathematics.
        texts = (escape(str(cell)) for cell in cells)
        texts = (f"<code>{text}</code>" if "$" in text else text for text in texts)
        return "".join(["<tr>", *(f'<{kind} align="left">{x}</{kind}>' for x in texts), "</tr>"])

    rows = [
        row("td", role, x.name, x.type_name, _shape_text(x), quant_text(x))
        for role, infos in (("input", source.inputs), ("output", source.outputs))
        for x in infos
    ]
    caption = escape(f"lanewise.Model: {source.format}, target={target!r}, threads={threads}")
    heading = row("th", "", "name", "type", "shape", "quantisation")
    return f"<table><caption>{caption}</caption>{heading}{''.join(rows)}</table>"


def _shape_text(info: TensorInfo) -> str:
    return "" if info.container else str(list(info.shape))


def quant_text(info: TensorInfo) -> str:
    if info.quant is None:
        return ""
    if isinstance(info.quant.scale, tuple):
        return f"{len(info.quant.scale)} scales along axis {info.quant.axis}"
    return f"scale {info.quant.scale:.6g}, zero point {info.quant.zero_point}"
