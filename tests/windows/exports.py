"""DLLs that were built on Linux, under Wine. Only `make test-windows` collects this file.

For a C program zig would compile all of MinGW's runtime, which takes minutes. So the DLL is called
through its Python file.
"""

from scripts.windows_python import command
from tests.exporting.library.support import HERE, check_models, run_program
from tests.support import TARGETS


def test_models_are_right(zoo, tmp_path):
    run = [*command(), HERE / "run.py"]
    check_models(zoo, tmp_path, "windows-x86_64", {TARGETS[0]: (run, "best")})
    (tmp_path / "model.weights").unlink()
    assert "No such file" in run_program(tmp_path, [], [], command=run)[1]
