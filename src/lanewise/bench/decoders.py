"""A language model in each runtime, behind one call that reads tokens into its cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.api.language.model import LanguageModel
from lanewise.api.settings import configure
from lanewise.bench.race import Conditions
from lanewise.formats.language.checkpoint import EMBEDDING, OUTPUT
from lanewise.formats.language.fields import Fields
from lanewise.formats.language.sources import opened
from lanewise.graph import NDArray

#: `(tokens, start)`: keeps `start` tokens of the context, reads these, and gives the next logits.
Read: TypeAlias = Callable[[list[int], int], NDArray]
GENAI_CONFIG = "genai_config.json"


class Decoder(NamedTuple):
    read: Read
    token_count: int
    #: What one token has to read: of the weights, and of the cache for each token before it.
    weight_bytes: int
    cache_bytes: int


def lanewise_decoder(source: str, context: int, weights: str | None, on: Conditions) -> Decoder:
    if (Path(source) / GENAI_CONFIG).is_file():
        from lanewise.compat import onnxruntime

        with configure(**on.settings):
            return onnx_decoder(onnxruntime, Path(source), context, on.threads)
    with configure(**on.settings):
        lm = LanguageModel(source, context=context, weights=weights)

    def read(tokens: list[int], start: int) -> NDArray:
        lm.reset(keep=start)
        return lm.feed(tokens)

    with opened(source) as stored:
        model, a = stored.quantizing(weights), stored.architecture
    unread = model.size_of(EMBEDDING) if OUTPUT in model.tensors else 0
    layers = sum(min(window or context, context) for window in a.windows) / context
    cached = round(2 * layers * a.groups * a.head_size * model.cache_type.itemsize)
    return Decoder(read, model.token_count, sum(map(model.size_of, model.tensors)) - unread, cached)


def llama_cpp_reader(path: Path, context: int, threads: int, *, flash_attention: bool) -> Read:
    import llama_cpp

    model = llama_cpp.Llama(
        str(path),
        n_ctx=context,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash_attention,
        verbose=False,
    )

    def read(tokens: list[int], start: int) -> NDArray:
        model.n_tokens = start
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return np.array(np.ctypeslib.as_array(logits, (model.n_vocab(),)))

    return read


def onnx_decoder(runtime: Any, folder: Path, context: int, threads: int) -> Decoder:
    """What onnxruntime-genai's builder wrote, run as that library does: each cache is bound as
    both past and present. `runtime` is ONNX Runtime's module, or the drop-in."""
    model = Fields.of_file(folder / GENAI_CONFIG).section("model")
    decoder, options = model.section("decoder"), runtime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    path = folder / decoder.get("filename", str)
    session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    binding, types = session.io_binding(), {x.name: x.type for x in session.get_inputs()}
    shape = (1, decoder.count("num_key_value_heads"), context, decoder.count("head_size"))
    caches = {
        name: np.zeros(shape, "float16" if "16" in type else "float32")
        for name, type in types.items()
        if name.startswith("past_key_values.")
    }
    binding.bind_output("logits")
    for name, cache in caches.items():
        value = runtime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def read(tokens: list[int], start: int) -> NDArray:
        end = start + len(tokens)
        feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end, dtype=np.int64)[None],
        }
        for name in feeds.keys() & types.keys():
            binding.bind_cpu_input(name, feeds[name])
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return np.array(binding.get_outputs()[0].numpy()[0, -1])

    cached = sum(cache.nbytes for cache in caches.values()) // context
    return Decoder(read, model.count("vocab_size"), _weight_bytes(path), cached)


def _weight_bytes(path: Path) -> int:
    """Those of the products. Of an embedding that is not tied, a token reads one row."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    operands = {name for x in graph.node if x.op_type.startswith("MatMul") for name in x.input}
    return sum(
        int(np.prod(x.dims)) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize
        for x in graph.initializer
        if x.name in operands
    )
