"""`lanewise exec`: runs an unedited program on the drop-ins."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from lanewise import compat
from lanewise.api.settings import checked_settings
from lanewise.base.precision import Recipe
from lanewise.cli.options import Precision, Threads
from lanewise.cli.terminal import remark

#: Options after the command's first word are its own.
PARSING = {"allow_interspersed_args": False}
#: The exit statuses that shells give.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def command(
    words: Annotated[list[str], Argument(metavar="-- COMMAND...", help="What to run.")],
    threads: Threads = None,
    precision: Precision = None,
) -> None:
    """Run a program with lanewise in place of ONNX Runtime and LiteRT."""
    chosen = checked_settings(threads, None, None, precision)
    if isinstance(chosen.get("precision"), Recipe):  # The program may change its folder.
        chosen["precision"] = Path(str(precision)).absolute()
    environment = os.environ | {f"LANEWISE_{name.upper()}": str(x) for name, x in chosen.items()}
    folders = (str(Path(compat.__file__).with_name("startup")), os.environ.get("PYTHONPATH"))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    try:
        _become(words, environment)
    except (OSError, ValueError) as error:
        remark(f"lanewise: {words[0]!r} can't be run: {getattr(error, 'strerror', error)}")
        raise Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN) from None


def _become(words: list[str], environment: dict[str, str]) -> None:
    """The program takes over this process, so its signals and exit status need no passing on."""
    if sys.platform == "win32":  # It has no such call. Ctrl-C reaches all of a console's processes.
        signal.signal(signal.SIGINT, lambda *_: None)
        program = shutil.which(words[0]) or words[0]
        raise Exit(subprocess.call([program, *words[1:]], env=environment))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(words[0], words, environment)
