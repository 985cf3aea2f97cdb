"""Rewrites the table of operators in docs/tflite.md.

    python scripts/tflite_operator_table.py

It takes the one-operator models that the tests build, tries each with every type, and looks at
what the passes leave of it.
"""

import copy
import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.cpu.families import CPU
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.assembler import Assembler
from lanewise.formats.tflite.call import BUILTIN, CUSTOM
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.flatbuffer import encode
from lanewise.formats.tflite.reader import read_tflite
from lanewise.graph import Tensor
from lanewise.passes.pipeline import optimise

ROOT = Path(__file__).parents[1]
#: Those of 8 and 16 bits are quantised.
TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64")
FLOAT = schema.TYPES.index("float32")


def tested_models():
    """The files that the tests assemble, by the name of their one operator."""
    models, to_bytes = defaultdict(list), Assembler.to_bytes

    def recording(assembler):
        file = File(to_bytes(assembler))
        if len(operators := file.model.subgraphs[0].operators) == len(file.model.subgraphs) == 1:
            models[file.name(operators[0])].append(file)
        return file.data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Assembler, "to_bytes", recording)
        pytest.main(["-q", os.fspath(ROOT / "tests/formats/tflite/operators")])
    return models


def retyped(file, name):
    """The model with another type in place of float32."""
    model, dtype = copy.deepcopy(file.model), np.dtype(name)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == FLOAT:
            tensor.type = schema.TYPES.index(name)
            if dtype.kind in "iu" and dtype.itemsize <= 2:
                tensor.quantization = schema.Quantization(scale=(0.125,), zero_point=(0,))
            if (raw := file.buffer(tensor.buffer)) is not None:
                model.buffers[tensor.buffer].data = np.ones(raw.size // 4, dtype).view("B")
    return encode(model, schema.IDENTIFIER)


def runs_on(data):
    try:
        source = read_tflite(data)
        graph = optimise(source.graph([Tensor(x.shape, x.dtype) for x in source.inputs]), CPU)
    except lw.Error:
        return ""
    return "kernel" if all(CPU.has_kernel(n) for n in graph.nodes) else "NumPy"


def row(files):
    """For each type, the best that any form of the operator does."""
    found = defaultdict(set)
    for file in files:
        main = file.model.subgraphs[0]
        (operator,) = main.operators
        types = [main.tensors[i].type for i in (*operator.inputs, *operator.outputs) if i >= 0]
        narrow = [code for code in types if schema.TYPES[code] not in ("float32", "int32", "int64")]
        if FLOAT in types and set(narrow) <= {schema.TYPES.index("bool")}:
            for name in TYPES:
                found[name].add(runs_on(retyped(file, name)))
        else:
            found[schema.TYPES[types[0] if FLOAT in types or not narrow else narrow[0]]].add(
                runs_on(file.data)
            )
    return tuple(next((x for x in ("kernel", "NumPy") if x in found[name]), "") for name in TYPES)


def table():
    models, groups = tested_models(), defaultdict(list)
    for name in (*sorted(BUILTIN), *CUSTOM):
        groups[row(models[name]) if models[name] else None].append(f"`{name}`")
    others = ", ".join(groups.pop(None))
    lines = [f"| operators | {' | '.join(TYPES)} |", "|---" * (1 + len(TYPES)) + "|"]
    ordered = sorted(groups, key=lambda cells: (cells.count("NumPy"), -cells.count("kernel")))
    lines += [f"| {', '.join(groups[cells])} | {' | '.join(cells)} |" for cells in ordered]
    return "\n".join([*lines, "", f"These take tensors of any of those types: {others}."])


if __name__ == "__main__":
    page = ROOT / "docs/tflite.md"
    between = r"(?s)(?<=<!-- table -->\n).*(?=\n<!-- end of table -->)"
    page.write_text(re.sub(between, table(), page.read_text()))
