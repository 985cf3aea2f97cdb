"""Imports a dependency that only an extra installs."""

from importlib import import_module
from typing import Any

from lanewise.base.errors import UnsupportedError
from lanewise.base.forking import no_fork


@no_fork()
def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        advice = f"pip install 'lanewise[{extra}]'"
        raise UnsupportedError(f"this needs {module}, which can't be imported: {advice}") from error
