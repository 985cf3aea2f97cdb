"""Races of a language model: reading a prompt, and then decoding token by token."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.bench import peers
from lanewise.bench.decoders import (
    GENAI_CONFIG,
    Read,
    lanewise_decoder,
    llama_cpp_reader,
    onnx_decoder,
)
from lanewise.bench.race import OURS, Conditions, Contender, Race, Work, run_race
from lanewise.formats.language.sources import is_language_model

LANGUAGE_PEERS = ("llama.cpp", "onnxruntime")
#: The yardstick of decoding: a loop that only reads as many bytes as the tokens have to.
MEMORY = "memory"
#: The tokens that one turn decodes.
_DECODED = 16
#: Runtimes round differently, and may have differently quantised files. So this is only a check
#: that all of them compute the same model.
_LEAST_CORRELATION = 0.9


def is_decoder(source: str) -> bool:
    return (Path(source) / GENAI_CONFIG).is_file() or is_language_model(source)


def race_language_model(
    sources: Sequence[str], lengths: Sequence[int], weights: str | None, conditions: Conditions
) -> list[Race]:
    """lanewise runs the first source, and each peer the first that is in its format."""
    from lanewise.cpu.roofline import memory_reader  # No other command needs the compiler.

    context = max(lengths) + _DECODED
    ours = lanewise_decoder(sources[0], context, weights, conditions)
    readers, problems = {OURS: ours.read}, {}
    for who, start in _peers(sources, context, conditions).items():
        try:
            readers[who] = start()
        except ImportError:
            package = "llama-cpp-python" if who.startswith("llama") else who
            problems[who] = f"{package} is not installed"
        except Exception as error:  # The peers have no common class of error.
            problems[who] = f"it can't run the model: {error}"
    tokens = np.random.default_rng(0).integers(0, ours.token_count, context).tolist()
    if conditions.check:
        logits = {who: _decode(read, tokens[:_DECODED], 0) for who, read in readers.items()}
        for who in readers:
            if not (near := np.corrcoef(logits[who], logits[OURS])[0, 1]) >= _LEAST_CORRELATION:
                problems[who] = f"its logits correlate only {near:.2f} with lanewise's"

    def contenders(turn: Callable[..., object], **arguments: object) -> dict[str, Contender]:
        calls = {who: partial(turn, read, **arguments) for who, read in readers.items()}
        return {who: Contender(calls.get(who), problems.get(who)) for who in calls | problems}

    races = []
    for length in lengths:  # The first race leaves the prompt in each cache, for the second.
        reading = contenders(_read, tokens=tokens[:length])
        races.append(run_race(f"prompt of {length:,}", "prompt", reading, conditions, Work(length)))
        decoding = contenders(_decode, tokens=tokens[length : length + _DECODED], start=length)
        size = ours.weight_bytes + ours.cache_bytes * (length + _DECODED // 2)
        plain = memory_reader(conditions.target, conditions.threads, size, _DECODED)
        decoding[MEMORY] = Contender(plain, rival=False)
        name, work = f"decoding after {length:,}", Work(_DECODED, _DECODED * size)
        races.append(run_race(name, "decoding", decoding, conditions, work))
    return races


def _read(read: Read, tokens: list[int]) -> np.ndarray:
    return read(tokens, 0)


def _decode(read: Read, tokens: list[int], start: int) -> np.ndarray:
    for at, token in enumerate(tokens, start):
        logits = read([token], at)
    return logits


def _peers(sources: Sequence[str], context: int, on: Conditions) -> dict[str, Callable[[], Read]]:
    paths = list(map(Path, sources))
    gguf = next((x for x in paths if x.is_file() and x.suffix != ".safetensors"), None)
    genai = next((x for x in paths if (x / GENAI_CONFIG).is_file()), None)
    files = dict(zip(LANGUAGE_PEERS, (gguf, genai), strict=True))
    wanted = [who for who in files if files[who]] if on.against is None else on.against
    if lacking := [who for who in wanted if not files[who]]:
        kind = "a .gguf file" if lacking[0] == "llama.cpp" else f"a folder with {GENAI_CONFIG}"
        raise ArgumentError(f"{lacking[0]} needs {kind}: name one after the model")
    starts: dict[str, Callable[[], Read]] = {}
    if gguf and "llama.cpp" in wanted:  # Which of its two attentions is faster depends on the case.
        start = partial(llama_cpp_reader, gguf, context, on.threads)
        starts["llama.cpp"] = partial(start, flash_attention=False)
        starts["llama.cpp-flash"] = partial(start, flash_attention=True)
    if genai and "onnxruntime" in wanted:
        starts["onnxruntime"] = partial(_onnx_runtime_reader, genai, context, on.threads)
    return starts


def _onnx_runtime_reader(folder: Path, context: int, threads: int) -> Read:
    peers.forbid_telemetry()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnx_decoder(onnxruntime, folder, context, threads).read
