"""What turns text into tokens and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lanewise.base.errors import ArgumentError, Error, ModelError

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    #: The tokens that end an answer.
    ends: frozenset[int]
    #: In Jinja.
    chat_template: str | None
    #: What that may refer to, such as `bos_token`.
    special_texts: Mapping[str, str]

    def encode(self, text: str, *, add_special: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the text is not Unicode: {error}") from None
        with blaming_the_tokenizer():
            return list(self.tokenizer.encode(text, add_special_tokens=add_special).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Without the special tokens."""
        with blaming_the_tokenizer():
            return str(self.tokenizer.decode(tokens))


@contextmanager
def blaming_the_tokenizer() -> Iterator[None]:
    """`tokenizers` raises a plain `Exception`, or for a panic a class that can't be imported."""
    try:
        yield
    except (Error, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise ModelError(f"its tokeniser is damaged: {error}") from None
