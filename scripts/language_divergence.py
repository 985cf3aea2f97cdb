"""The mean KL divergence of lanewise and of llama.cpp from a float model, on its GGUF files.

    python -m scripts.language_divergence CHECKPOINT FILE.gguf...

`transformers` runs the float model. The text is from Python's own manual, and is read in
pieces of 1 to 7 tokens, so that the kernels for prompts and those for decoding both take part.
"""

import sys
from itertools import accumulate, cycle, takewhile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

from lanewise.bench.decoders import Read, lanewise_decoder, llama_cpp_reader
from lanewise.bench.race import Conditions

TOKENS = 1024
ENDS = list(takewhile(lambda end: end <= TOKENS, accumulate(cycle((1, 1, 7, 1, 6)))))


def log_shares(logits: np.ndarray) -> np.ndarray:
    return torch.tensor(logits, dtype=torch.float64).log_softmax(-1).numpy()


def main(checkpoint: str, *files: str) -> None:
    text = " ".join((topics["objects"] + topics["exceptions"]).split())
    tokens = transformers.AutoTokenizer.from_pretrained(checkpoint)(text).input_ids[:TOKENS]
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.no_grad():
        rows = torch.tensor(ENDS) - 1
        exact = log_shares(model(torch.tensor([tokens]), logits_to_keep=rows).logits[0].numpy())
    del model

    def divergence(read: Read) -> float:
        pieces = zip([0, *ENDS], ENDS, strict=False)
        found = log_shares(np.stack([read(tokens[start:end], start) for start, end in pieces]))
        return float(np.mean(np.sum(np.exp(exact) * (exact - found), -1)))

    for file in files:
        ours = divergence(lanewise_decoder(file, TOKENS, None, Conditions()).read)
        theirs = divergence(llama_cpp_reader(Path(file), TOKENS, 1, flash_attention=False))
        ratio = ours / theirs
        print(f"{Path(file).name}: lanewise {ours:.5f}, llama.cpp {theirs:.5f}, ratio {ratio:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
