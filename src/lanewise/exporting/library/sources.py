"""A library's text: the templates under its own name, and its plans as C.

Text from a model goes only into string literals, and the loaders read it from the library.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files

from lanewise.base.limits import Limits
from lanewise.base.memory import ALIGNMENT
from lanewise.base.settings import MOST_THREADS
from lanewise.exporting.library.interface import Interface, Port
from lanewise.exporting.library.plans import Plan
from lanewise.exporting.library.weights import MARK, Seal
from lanewise.graph import DType
from lanewise.lang.launch import KERNELS_BASE
from lanewise.llvm.code import ObjectFile
from lanewise.runtime.host import HOST
from lanewise.runtime.pool import POOL, SEAT
from lanewise.runtime.program import CONSTANTS_BASE, FIRST_PORT_BASE, MEMORY_BASE, WORKSPACE
from lanewise.runtime.walker import SUCCEEDED

TEMPLATES = files(__package__) / "templates"
_RECORDS = {"workspace": WORKSPACE, "host": HOST, "pool": POOL, "seat": SEAT}
#: What could end a literal or a comment, or make a trigraph, is not among these.
_UNSAFE = re.compile(rb"[^\w !#$%&'()+,\-./:;<=>\[\]^{|}~]")


def template(file: str, library: str, **fields: object) -> str:
    """`model_` and `MODEL_` become the library's prefixes, and each `@field@` its value."""
    text = (TEMPLATES / file).read_text(encoding="utf-8")
    prefixes = {"model_": f"{library}_", "MODEL_": f"{library.upper()}_"}
    text = re.sub(r"\b(?:model_(?=[a-z])|MODEL_(?=[A-Z]))", lambda old: prefixes[old[0]], text)
    values = {"name": library, **fields}
    return re.sub(r"@(\w+)@", lambda field: str(values[field[1]]), text)


def functions(name: str) -> dict[str, str]:
    """The library's own name for each function of model.h."""
    text = (TEMPLATES / "model.h").read_text(encoding="utf-8")
    return {f"model_{x}": f"{name}_{x}" for x in re.findall(r"\bmodel_(\w+)\(", text)}


def header(name: str, interface: Interface) -> str:
    lines = [
        f" *   {kind:<6} {at}  {_summary(port)}"
        for kind, ports in (("input", interface.inputs), ("output", interface.outputs))
        for at, port in enumerate(ports)
    ]
    counts = {"inputs": len(interface.inputs), "outputs": len(interface.outputs)}
    return template("model.h", name, summary="\n".join(lines), **counts)


def _summary(port: Port) -> str:
    shape = ", ".join(str(size) if isinstance(size, int) else "open" for size in port.info.shape)
    return f"{_string(port.info.name)}: {port.info.dtype} ({shape})"


def plans_in_c(
    interface: Interface,
    plans: Sequence[Plan],
    routines: Mapping[str, ObjectFile],
    seal: Seal,
    limits: Limits,
) -> str:
    """The file plans.h, which model.c includes."""
    kernels = dict.fromkeys(x.symbol for plan in plans for x in plan.kernels)
    is_open = any(not isinstance(n, int) for port in interface.inputs for n in port.info.shape)
    constants = {
        **{role: file.symbol for role, file in routines.items()},
        "KERNELS_BASE": KERNELS_BASE,
        "CONSTANTS_BASE": CONSTANTS_BASE,
        "MEMORY_BASE": MEMORY_BASE,
        "FIRST_PORT_BASE": FIRST_PORT_BASE,
        "ALL_STEPS_RAN": SUCCEEDED,
        "ALIGNMENT": ALIGNMENT,
        "MOST_THREADS": MOST_THREADS,
        "TENSOR_LIMIT": limits.tensor_bytes,
        "MEMORY_LIMIT": limits.arena_bytes,
        "STATES": len(interface.states),
        "HAS_OPEN_SIZES": int(is_open),
        "TARGETS": _string(", ".join(plan.target.name for plan in plans)),
        "MARK_BYTES": len(MARK),
        "WEIGHTS_BYTES": seal.bytes,
    }
    shapes = zip(interface.ports, plans[0].program.shapes, strict=True)
    lines = [
        *(_structure(*pair) for pair in _RECORDS.items()),
        *(f"#define {key} ({value})" for key, value in constants.items()),
        "INTERNAL int64_t BINDER(int64_t), WALKER(int64_t, int64_t), WORKER(int64_t);",
        *(f"INTERNAL kernel {symbol};" for symbol in kernels),
        f"static const unsigned char HEADER[] = {_list(seal.header)};",
        f"static const uint64_t CHECKSUM[] = {_list(f'{x}u' for x in seal.checksum)};",
        f"static const struct port PORTS[] = {_list(_port(*pair) for pair in shapes)};",
        f"static const struct plan PLANS[] = {_list(map(_plan, plans))};",
    ]
    return "\n".join(lines) + "\n"


def _structure(name: str, record: DType) -> str:
    def members() -> Iterator[str]:
        end = 0
        places = [(field, place[1]) for field, place in (record.fields or {}).items()]
        for field, offset in [*places, ("", record.itemsize)]:
            if offset > end:
                yield f"char gap_{end}[{offset - end}];"
            if field:
                yield f"int64_t {field};"
            end = offset + 8

    return f"struct {name} {{ {' '.join(members())} }};"


def _port(port: Port, shape_cell: int) -> str:
    info, quant = port.info, port.info.quant
    sizes = [size if isinstance(size, int) else -1 for size in info.shape]
    shape = _list([len(sizes), f"(const int64_t[]){_list([*sizes, 0])}"])
    is_uniform = quant and isinstance(quant.scale, float) and math.isfinite(quant.scale)
    numbers = (repr(quant.scale), quant.zero_point) if quant and is_uniform else (0, 0)
    kind = f"MODEL_{info.dtype.name.upper()}"
    tensor = _list([_string(info.name), len(_encoded(info.name)), shape, 0, kind, *numbers])
    return "\n" + _list([tensor, info.dtype.itemsize, shape_cell, _list(port.value)])


def _plan(plan: Plan) -> str:
    failures = [_list([step, _string(text)]) for step, (_, text) in plan.program.failures.items()]
    features, kernels = map(_string, plan.target.features), (x.symbol for x in plan.kernels)
    fields = [
        _string(plan.target.name),
        f"(const char *const[]){_list([*features, 'NULL'])}",
        f"(kernel *const[]){_list([*kernels, 'NULL'])}",
        f"(const struct failure[]){_list([*failures, '{0}'])}",
        *map(_list, (plan.constants, plan.tables, plan.formulas)),
    ]
    return "\n" + _list(fields)


def _list(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _string(text: str) -> str:
    escaped = _UNSAFE.sub(lambda byte: b"\\%03o" % byte[0][0], _encoded(text))
    return f'"{escaped.decode()}"'


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
