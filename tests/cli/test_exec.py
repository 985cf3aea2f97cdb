import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lanewise as lw

EXEC = [sys.executable, "-m", "lanewise", "exec"]
WHICH = "import onnxruntime; print(onnxruntime.__name__)"


def run(*words, **options):
    return subprocess.run([*EXEC, *words], capture_output=True, text=True, **options)


def test_a_program_and_its_children_are_switched_and_keep_their_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 'mine'")
    (tmp_path / "program.py").write_text(f"""
import subprocess, sys, sitecustomize
from lanewise.base.settings import current
print(sitecustomize.MINE, current().threads, current().precision, sys.argv[1:], input(), flush=True)
assert not any(folder.endswith("startup") for folder in sys.path)
subprocess.run([sys.executable, "-c", {WHICH!r}])
sys.exit(7)
""")
    folders = os.pathsep.join([str(tmp_path), str(Path(lw.__file__).parents[1])])
    done = run(
        *("--threads", "3", "--precision", "16-bit", sys.executable, tmp_path / "program.py"),
        *("--threads", "-h", "--"),
        env=os.environ | {"PYTHONPATH": folders},
        input="typed",
    )
    assert (done.returncode, done.stderr) == (7, "")
    assert done.stdout.splitlines() == [
        "mine 3 16-bit ['--threads', '-h', '--'] typed",
        "lanewise.compat.onnxruntime",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_a_signal_reaches_the_program():
    words = [*EXEC, "--", "sh", "-c", "echo ready; read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGPIPE)  # Python ignores this one, and the program must not.
        assert process.wait(100) == -signal.SIGPIPE


def test_a_python_without_lanewise_says_so_only_if_it_matters(tmp_path):
    (tmp_path / "lanewise.py").write_text("raise ImportError('it is absent')")
    (tmp_path / "onnxruntime.py").touch()
    folders = [str(Path(lw.__file__).parent / "compat" / "startup"), str(tmp_path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    notes = [
        subprocess.run([sys.executable, "-c", x], env=environment, capture_output=True).stderr
        for x in ("import json", WHICH)
    ]
    assert not notes[0]
    assert b"onnxruntime is not switched" in notes[1]


def test_a_missing_program_has_the_status_that_shells_give():
    done = run("--", "no-such-program")
    assert (done.returncode, done.stderr.count("\n")) == (127, 1)


def test_a_wrong_option_starts_nothing(lanewise):
    assert "precision" in lanewise.error("exec", "--precision", "3-bit", "--", "no-such-program")
