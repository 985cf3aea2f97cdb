from functools import cache

import pytest

from tests.language import tiny
from tests.language.converting import convert


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """`made(family)` is a tiny checkpoint's folder, and `made(family, "Q8_0")` its GGUF file."""

    @cache
    def make(family="llama", kind=None):
        if kind is None:
            return tiny.checkpoint(tmp_path_factory.mktemp(family), family)
        folder, own = make(family), {"llama.attention.sliding_window": 24}
        options = {"pre": tiny.FAMILIES[family][1], "changes": own if family == "mistral" else {}}
        return convert(folder, folder / f"{kind}.gguf", kind, **options)

    return make
