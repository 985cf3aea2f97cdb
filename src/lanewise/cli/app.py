"""The `lanewise` command. An error is one line on standard error, never a traceback."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from lanewise.base.errors import Error
from lanewise.cli.files import import_source
from lanewise.cli.terminal import remark

#: Each command's module, in `commands`.
_COMMANDS = {
    "run": "run",
    "chat": "chat",
    "inspect": "inspect",
    "profile": "profile",
    "bench": "bench",
    "tune": "tune",
    "check": "check",
    "compile": "precompile",
    "exec": "execute",
    "export": "export",
}


def _app(arguments: Sequence[str]) -> typer.Typer:
    """With just the command that comes first, if one does: the others are slow to import."""
    app = typer.Typer(
        callback=_lanewise,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in _COMMANDS.keys() & arguments[:1] or _COMMANDS:
        module = import_module(f"lanewise.cli.commands.{_COMMANDS[name]}")
        app.command(name, context_settings=getattr(module, "PARSING", None))(module.command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from lanewise.bench.machine import version

        print(f"lanewise {version()}")
        raise typer.Exit


def _lanewise(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    sources: Annotated[
        list[Path] | None,
        typer.Option("--import", metavar="FILE.py", help="Run this first, for its own operators."),
    ] = None,
) -> None:
    """Run, inspect and time .tflite and .onnx models, compiled for this CPU."""
    for path in sources or ():
        import_source(path)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may be in any script.
    try:
        _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="lanewise")
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        if os.environ.get("LANEWISE_TRACEBACK"):
            raise
        remark(f"lanewise: {' '.join(_explained(error).splitlines())}")
        return 1
    return 0


def _explained(error: Exception) -> str:
    if isinstance(error, Error | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    return (
        f"internal error: {type(error).__name__}: {error} "
        "(LANEWISE_TRACEBACK=1 shows where, for a bug report)"
    )
