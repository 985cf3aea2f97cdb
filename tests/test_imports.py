"""Import-linter holds the order of the packages. This holds that of the files within them."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import lanewise

ROOT = Path(lanewise.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(path):
    """Even inside a function, or only for types."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            wholes = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (whole if whole in FILES else node.module for whole in wholes)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_files_import_each_other_in_a_circle():
    graph = {name: FILES.keys() & set(imported_by(path)) for name, path in FILES.items()}
    assert set(TopologicalSorter(graph).static_order()) == FILES.keys()
