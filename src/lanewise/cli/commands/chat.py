"""`lanewise chat`: a conversation with a language model, or one answer."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

from typer import Argument, Exit, Option

import lanewise as lw
from lanewise.cli.options import Target, Threads, Weights
from lanewise.cli.terminal import remark, write_prose

_INTERRUPTED = 130
#: What is said when an answer ends for one of these reasons.
_CUT_SHORT = {
    "max_tokens": "[the answer has reached --max-tokens]",
    "context": "[the context is full]",
}
Messages = list[dict[str, str]]


def command(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A .gguf file, or a Hugging Face folder or repository.")
    ],
    prompt: Annotated[
        str | None, Argument(metavar="[PROMPT]", help="Answer only this; - is standard input.")
    ] = None,
    system: Annotated[str | None, Option(help="The system message.")] = None,
    max_tokens: Annotated[int, Option(min=0, help="The longest answer.")] = 2048,
    temperature: Annotated[float, Option(min=0, help="0 takes the likeliest token.")] = 0.7,
    top_k: Annotated[int, Option(min=0, help="Draw from this many tokens; 0 for all.")] = 40,
    top_p: Annotated[float, Option(min=0, max=1, help="And of those, from this share.")] = 0.95,
    seed: Annotated[int | None, Option(min=0, help="Makes the answers repeatable.")] = None,
    stop: Annotated[list[str] | None, Option(help="End an answer before this text.")] = None,
    context: Annotated[
        int | None, Option(min=1, help="The most tokens to hold. [default: the model's]")
    ] = None,
    weights: Weights = None,
    threads: Threads = None,
    target: Target = None,
) -> None:
    """Talk to a language model. Ctrl-C ends an answer, /clear the conversation, Ctrl-D the chat."""
    lm = lw.LanguageModel(model, threads, context, weights, target=target)
    options: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    options |= {"max_tokens": max_tokens, "seed": seed, "stop": stop or ()}
    if lm.chat_template is None:
        remark("the model has no chat template, so it will continue the text")
    answer = partial(_answer, lm, options)
    opening = [{"role": "system", "content": system}] if system else []
    if prompt is None:
        _converse(answer, opening)
    elif not answer([*opening, _question(sys.stdin.read() if prompt == "-" else prompt)]):
        raise Exit(_INTERRUPTED)


def _converse(answer: Callable[[Messages], bool], opening: Messages) -> None:
    messages = list(opening)
    for line in _lines():
        if line.strip() == "/clear":
            messages = list(opening)
        elif line.strip():
            messages.append(_question(line))
            try:
                answer(messages)
            except lw.ArgumentError as error:
                if not sys.stdin.isatty():
                    raise
                messages.pop()
                remark(f"lanewise: {error}. /clear starts afresh")


def _question(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _answer(lm: "lw.LanguageModel", options: dict[str, Any], messages: Messages) -> bool:
    """Prints the answer, and adds it to the messages. False if it was interrupted."""
    prompt = messages if lm.chat_template else "\n".join(x["content"] for x in messages)
    pieces, is_whole = [], False
    with contextlib.suppress(KeyboardInterrupt):
        for piece in lm.generate(prompt, **options):
            pieces.append(piece)
            write_prose(piece)
        is_whole = True
    write_prose("\n")
    if is_whole and lm.finish_reason in _CUT_SHORT:
        remark(_CUT_SHORT[lm.finish_reason])
    messages.append({"role": "assistant", "content": "".join(pieces)})
    return is_whole


def _lines() -> Iterator[str]:
    if is_terminal := sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  Gives `input` its editing and history.
    while True:
        try:
            yield input("> " if is_terminal else "")
        except EOFError:
            write_prose("\n" * is_terminal)
            return
        except KeyboardInterrupt:
            if not is_terminal:
                raise
            write_prose("\n")
            remark("Ctrl-D ends the chat")
