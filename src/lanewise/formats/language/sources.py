"""Opens a language model: a GGUF file, or a Hugging Face folder or repository."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.base.extras import import_extra
from lanewise.formats.language.checkpoint import Checkpoint
from lanewise.formats.language.gguf import read_gguf
from lanewise.formats.language.gguf_file import MAGIC
from lanewise.formats.language.hugging_face import FILES, read_config, read_folder


def is_language_model(source: str) -> bool:
    """Whether `source` looks like one, and not like a .tflite or .onnx file."""
    path = Path(source)
    if path.is_file():
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC or path.suffix in (".gguf", ".safetensors")
    return (path / "config.json").is_file() or _is_repository(source)


@contextmanager
def opened(source: str) -> Iterator[Checkpoint]:
    """Its tensors can be read inside the block. An error in there gets the model's name."""
    with ExitStack() as stack:

        def open_file(path: Path) -> BinaryIO:
            if not os.path.isfile(path):  # noqa: PTH113 - Path's raises for a long name.
                raise ModelError(f"there is no file {str(path)!r}")
            return stack.enter_context(path.open("rb"))

        try:
            path = _downloaded(source) if _is_repository(source) else Path(source)
            if path.suffix == ".safetensors" and path.is_file():
                path = path.parent
            yield read_folder(path, open_file) if path.is_dir() else read_gguf(path, open_file)
        except OSError as error:
            raise ModelError(f"{source}: it can't be read: {error.strerror or error}") from None
        except (ModelError, UnsupportedError) as error:
            raise type(error)(f"{source}: {error}") from None


def _is_repository(source: str) -> bool:
    """A name like owner/model. A mistyped path to a model's file is not looked for on the hub."""
    is_name = re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", source)
    is_file = (path := Path(source)).suffix in (
        ".gguf",
        ".safetensors",
        ".onnx",
        ".tflite",
        ".task",
    )
    return bool(is_name) and not is_file and not (path.exists() or path.parent.is_file())


def _downloaded(repository: str) -> Path:
    hub = import_extra("huggingface_hub", "language")

    def fetch(*files: str) -> Path:
        try:
            return Path(hub.snapshot_download(repository, allow_patterns=list(files)))
        except Exception as error:  # Its errors, and those of its HTTP client, share no base.
            cause = " ".join(str(error).split())
            raise ModelError(f"it is no folder here, and can't be downloaded: {cause}") from None

    read_config(fetch("config.json"))  # A model that can't run is refused before its gigabytes.
    return fetch(*FILES)
