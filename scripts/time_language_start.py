"""The time and memory from a new process to a language model's first token.

    python -m scripts.time_language_start FILE.gguf [Q4_0|Q4_K]

If there is no such file, it writes one of 1.8 GB: random weights and a made-up vocabulary, in the
sizes of Llama 3.2 3B. The first start fills the cache, if that is still to do.
"""

import subprocess
import sys
import time
from itertools import islice, product
from pathlib import Path
from string import ascii_letters

import gguf
import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from tests.formats.language.converting import finish
from tests.formats.language.tiny import SPECIAL, TEMPLATE
from tests.low_bit import random_gguf

LAYERS, WIDTH, HIDDEN, HEADS, GROUPS, TOKENS = 28, 3072, 8192, 24, 8, 128_256
FIRST_TOKEN = """
import resource, sys, lanewise as lw
lm = lw.LanguageModel(sys.argv[1])
next(lm.generate([{"role": "user", "content": "Hello"}], temperature=0), None)
print(len(lm.tokens), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, flush=True)
"""


def write(path: Path, kind: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(131_072)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(GROUPS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_vocabulary(writer)
    keys = WIDTH // HEADS * GROUPS
    shapes = {"attn_q": (WIDTH, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH)}
    shapes |= {"attn_output": (WIDTH, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    shapes |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
    random, type = np.random.default_rng(0), gguf.GGMLQuantizationType[kind]
    matrices = {name: random_gguf(random, kind, *shape) for name, shape in shapes.items()}
    writer.add_tensor("token_embd.weight", random_gguf(random, kind, TOKENS, WIDTH), raw_dtype=type)
    scales = np.full(WIDTH, 0.1, np.float32)
    writer.add_tensor("output_norm.weight", scales)
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", scales)
        for name, matrix in matrices.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix, raw_dtype=type)
    finish(writer)


def add_vocabulary(writer: gguf.GGUFWriter) -> None:
    words = ("".join(x) for length in (2, 3) for x in product(ascii_letters, repeat=length))
    merged = list(islice(words, TOKENS - 256 - len(SPECIAL)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list([*SPECIAL, *ByteLevel.alphabet(), *merged])
    writer.add_token_types([3] * len(SPECIAL) + [1] * (TOKENS - len(SPECIAL)))
    writer.add_token_merges([f"{x[:at]} {x[at:]}" for x in merged for at in range(1, len(x))])
    writer.add_bos_token_id(1)
    writer.add_chat_template(TEMPLATE)


def main(file: str, kind: str = "Q4_0") -> None:
    if not (path := Path(file)).exists():
        write(path, kind)
    for _ in range(3):
        start = time.perf_counter()
        command = [sys.executable, "-c", FIRST_TOKEN, file]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            tokens, peak = map(int, child.stdout.readline().split())
            seconds = time.perf_counter() - start
        size = path.stat().st_size
        print(
            f"{seconds:.2f} s with a prompt of {tokens} tokens, in {peak / 1e6:,.0f} MB: "
            f"{peak / size:.2f} times the file's {size / 1e6:,.0f} MB"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
