"""Races `torch.compile` on lanewise against Inductor and plain PyTorch, with one thread.

    pip install 'lanewise[torch]' transformers
    python -m scripts.torch_compile [resnet50] [bert_base] [--without inductor]

Inductor needs a C++ compiler, and takes minutes the first time.
"""

import argparse
import time
from functools import partial

import torch
import transformers

from lanewise.api.pytorch.backend import backend
from lanewise.bench import samples, zoo
from lanewise.bench.agreement import float_rule
from lanewise.bench.timing import time_in_turns


def race(name, backends, seconds):
    entry = zoo.entry(f"{name}.onnx")
    module = getattr(transformers, entry.path).from_pretrained(entry.origin.name).eval()
    inputs = {k: torch.tensor(x) for k, x in samples.sample_inputs(entry.file).items()}
    calls = {"PyTorch": partial(module, **inputs)}
    expected = calls["PyTorch"]()[0].numpy()
    for label, settings in backends.items():
        calls[label], start = (
            partial(torch.compile(module, **settings), **inputs),
            time.process_time(),
        )
        problem = float_rule(calls[label]()[0].numpy(), expected, 1e-4)
        assert problem is None, f"{name} on {label}: {problem}"
        print(f"{name}: the first call on {label} took {time.process_time() - start:.0f} s of CPU")
    timings = time_in_turns(calls, seconds=seconds)
    ours = timings["lanewise"].median
    for label, timing in timings.items():
        print(f"{name}: {label} {timing.median * 1e3:.1f} ms, {timing.median / ours:.2f} of ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=["resnet50", "bert_base"])
    parser.add_argument("--without", action="append", default=[])
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    backends = {
        "lanewise": {"backend": backend, "options": {"fallback": False}},
        "trusting": {"backend": backend, "options": {"fallback": False, "compare_weights": False}},
        "inductor": {"backend": "inductor"},
        "freezing": {"backend": "inductor", "options": {"freezing": True}},
    }
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad():
        for name in arguments.models:
            kept = {k: x for k, x in backends.items() if k not in arguments.without}
            race(name, kept, arguments.seconds)


if __name__ == "__main__":
    main()
