"""A language model that reads tokens and writes text."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from lanewise.api.language.context import Context
from lanewise.api.language.programs import programs_of
from lanewise.api.language.sampling import Sampler, checked_count
from lanewise.api.language.streaming import TextStream
from lanewise.api.language.templates import rendered
from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.base.errors import ArgumentError, UnsupportedError, needing_memory
from lanewise.base.forking import Turns, no_fork
from lanewise.formats.language.checkpoint import QUANTIZED
from lanewise.formats.language.sources import opened
from lanewise.formats.language.vocabulary import Vocabulary
from lanewise.graph import NDArray
from lanewise.lang.host import WEBGPU
from lanewise.runtime.machine import Machine

Messages = Sequence[Mapping[str, Any]]


class LanguageModel:
    """Llama, Mistral, Qwen 2 or 3, or Gemma 3, from a .gguf file or a Hugging Face folder or
    repository. `context` is the most tokens that it holds, by default as many as it was trained on.
    `weights="8-bit"` or `"4-bit"` quantises a float model.

    It reads tokens with `feed`, and writes text with `generate`. Other models are for `load`:

    >>> lw.LanguageModel("mnist.onnx")
    Traceback (most recent call last):
    lanewise.base.errors.ModelError: mnist.onnx: expected a GGUF file, ...
    """

    @no_fork()
    @needing_memory("to load the model")
    def __init__(
        self,
        source: str | os.PathLike[str],
        threads: int | None = None,
        context: int | None = None,
        weights: str | None = None,
        *,
        power_mode: str | int | None = None,
        target: str | None = None,
        cache: bool = True,
    ) -> None:
        if not isinstance(source, str | os.PathLike):
            raise ArgumentError(f"a language model is a path or name, not {type(source).__name__}")
        if weights not in (None, *QUANTIZED):
            raise ArgumentError(f"weights is {weights!r}, but must be '8-bit', '4-bit' or None")
        limit = None if context is None else checked_count("context", context, 1)
        chosen = settings.current().overridden(**checked_settings(threads, power_mode, target))
        self._source, self._machine = os.fsdecode(source), Machine.of(chosen)
        if self._machine.target == WEBGPU:
            raise UnsupportedError(
                "target 'gpu' has no kernels for a language model's attention and key-value cache: "
                "use a target of the CPU"
            )
        with opened(self._source) as checkpoint:
            self._programs = programs_of(checkpoint.quantizing(weights), self._machine, cache=cache)
        self._vocabulary = checkpoint.vocabulary
        self._limit = limit or checkpoint.architecture.context
        self._context, self._turns = Context(self._programs, self._limit), Turns()
        #: Why the last answer ended: "end", "stop", "max_tokens" or "context". None until it has.
        self.finish_reason: str | None = None

    @property
    def context(self) -> int:
        """The most tokens that it holds."""
        return self._limit

    @property
    def tokens(self) -> list[int]:
        """Those that it holds now."""
        return list(self._context.tokens)

    @property
    def threads(self) -> int:
        return self._machine.threads

    @property
    def chat_template(self) -> str | None:
        return self._vocabulary.chat_template if self._vocabulary else None

    def generate(
        self,
        prompt_or_messages: str | Messages | Sequence[int],
        max_tokens: int | None = 256,
        temperature: float = 0.7,
        top_k: int | None = 40,
        top_p: float | None = 0.95,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        *,
        variables: Mapping[str, Any] | None = None,
    ) -> Iterator[str]:
        """Continues a text or tokens, or answers messages, piece by piece.

        The prompt replaces the context, but what both start with is not read again. `variables`
        go to the chat template.
        """
        sample, given = Sampler(temperature, top_k, top_p, seed), prompt_or_messages
        most = self._limit if max_tokens is None else checked_count("max_tokens", max_tokens)
        stops = [stop] if isinstance(stop, str) else () if stop is None else stop
        if not isinstance(stops, Sequence) or not all(x and isinstance(x, str) for x in stops):
            raise ArgumentError(f"stop is {stop!r}, but must be strings that are not empty")
        is_chat = _are_messages(given)
        if is_chat or isinstance(given, str):
            given = self.encode(cast("str | Messages", given), variables=variables)
        tokens = self._checked(given, 0)
        stream = TextStream(self._text().decode, [] if is_chat else tokens, stops)
        return filter(None, self._pieces(tokens, most, sample, stream))

    def feed(self, token_ids: Sequence[int] | NDArray) -> NDArray:
        """Appends the tokens to the context, and gives the float32 logits of the next one."""
        with self._turns.lock:
            return self._context.extend(self._checked(token_ids, len(self._context.tokens)))

    def reset(self, keep: int = 0) -> None:
        """Empties the context, but for its first `keep` tokens."""
        with self._turns.lock:
            if checked_count("keep", keep) > (held := len(self._context.tokens)):
                raise ArgumentError(f"keep is {keep}, but the context has only {held} tokens")
            del self._context.tokens[keep:]

    def encode(
        self, text_or_messages: str | Messages, *, variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The tokens that `generate` would read."""
        vocabulary, given = self._text(), text_or_messages
        if isinstance(given, str):
            return vocabulary.encode(given, add_special=True)
        if not _are_messages(given) or not all(isinstance(x.get("role"), str) for x in given):
            raise ArgumentError("a prompt is text, or a list of dicts with a role and a content")
        if not isinstance(variables or {}, Mapping):
            raise ArgumentError(f"variables is {variables!r:.60}, but must be a dict")
        messages = list(map(_with_plain_text, given))
        if vocabulary.chat_template is None:
            raise ArgumentError(f"{self._source} has no chat template: give it text to continue")
        named = {**vocabulary.special_texts, **(variables or {})}
        return vocabulary.encode(
            rendered(vocabulary.chat_template, messages, named), add_special=False
        )

    def decode(self, token_ids: Sequence[int] | NDArray) -> str:
        """The tokens' text, without the special ones."""
        return self._text().decode(self._known(token_ids))

    def __repr__(self) -> str:
        family, held = self._programs.architecture.family, len(self._context.tokens)
        return f"<LanguageModel {self._source!r}: {family}, {held:,} of {self._limit:,} tokens>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a LanguageModel can't be pickled: load it in each process")

    def _pieces(
        self, tokens: list[int], most: int, sample: Sampler, stream: TextStream
    ) -> Iterator[str]:
        self.finish_reason, reason, ends = None, "max_tokens", self._text().ends
        for _ in range(most):
            if len(tokens) > self._limit:
                reason = "context"
                break
            # The context may have been used for something else since the last piece.
            with self._turns.lock:
                logits = self._context.extend(self._context.rewind(tokens))
            if (token := sample(logits)) in ends:
                reason = "end"
                break
            tokens = [*tokens, token]
            yield stream.add(token)
            if stream.has_stopped:
                break
        yield stream.finish()
        self.finish_reason = "stop" if stream.has_stopped else reason

    def _text(self) -> Vocabulary:
        if self._vocabulary is None:
            raise UnsupportedError(
                f"{self._source} has no tokeniser in GGUF or tokenizer.json, so it can only be fed"
            )
        return self._vocabulary

    def _checked(self, token_ids: Any, held: int) -> list[int]:
        if not (tokens := self._known(token_ids)):
            raise ArgumentError("there are no tokens to read")
        if held + len(tokens) > self._limit:
            raise ArgumentError(
                f"{held + len(tokens):,} tokens don't fit the context of {self._limit:,}: "
                "shorten the prompt, or load the model with a longer context"
            )
        return tokens

    def _known(self, token_ids: Any) -> list[int]:
        count = self._programs.token_count
        tokens = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        if not isinstance(tokens, Sequence) or isinstance(tokens, str | bytes):
            raise ArgumentError(f"token ids must be a list, not {type(token_ids).__name__}")
        for token in tokens:
            if not ((type(token) is int or isinstance(token, np.integer)) and 0 <= token < count):
                raise ArgumentError(f"{token!r:.60} is no token id from 0 to {count - 1}")
        return list(map(int, tokens))


def _are_messages(given: Any) -> bool:
    return (
        isinstance(given, list | tuple) and bool(given) and all(isinstance(x, dict) for x in given)
    )


def _with_plain_text(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """Most templates take only a string, and would print a list of parts as Python does."""
    content = message.get("content")
    if isinstance(content, list):
        texts = [x.get("text") if isinstance(x, dict) else None for x in content]
        if all(isinstance(text, str) for text in texts):
            return {**message, "content": "".join(cast("list[str]", texts))}
    elif isinstance(content, str) or message.get("tool_calls"):
        return message
    raise ArgumentError(f"the message {message!r:.80} must have text, and only text, as content")
