"""Races the large models in each precision against our own float32, and against the peers.

    python -m scripts.race_precisions tune FOLDER [FILTER]
    python -m scripts.race_precisions race FOLDER [FILTER] [--threads N]

`tune` writes each model's recipe for a tolerance of 0.02, from eight real inputs, and gives its
error on four others. `race` needs those recipes.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import lanewise as lw
from lanewise.bench import peers, samples, zoo
from lanewise.bench.agreement import oracle
from lanewise.bench.timing import time_in_turns

TOLERANCE, SEEN, UNSEEN = 0.02, 8, 4
PHOTOS = (
    *((file, (40, 20, 300, 260)) for file in ("grace_hopper.jpg", "chelsea.png", "squat.bmp")),
    *((file, None) for file in ("grace_hopper.jpg", "chelsea.png", "squat.bmp", "person.bmp")),
    ("no_person.bmp", None),
    *((file, crop) for file in ("parrot.jpg", "cat.bmp") for crop in (None, (40, 20, 300, 260))),
)
#: (peer, the precision that it is asked for)
DEFAULTS = (("onnxruntime", "float32"), ("openvino-default", "float32"))
QUANTISED = (("onnxruntime", "8-bit"), ("onnxruntime-matmul", "8-bit"))


def first_inputs(name, like):
    """Values for a model's first input. The unseen ones come last, and from other sources."""
    if name == "pixel_values":
        for file, crop in PHOTOS:
            yield from samples.picture(file, like.min(), like.max(), crop, True)(like.shape)
    elif name == "input_ids":
        tokenizer = Tokenizer.from_file(str(zoo.fetch("minilm_tokenizer.json")))
        tokenizer.enable_truncation(like.size)
        tokenizer.no_padding()
        pages = [text for text in topics.values() if len(text) > 5000][: SEEN + UNSEEN]
        yield from (np.array(tokenizer.encode(text).ids) for text in pages)
    else:
        early, late = np.array_split(samples.recording("jfk.wav"), 2)
        sounds = [np.roll(late, -9000 * at)[: 40_000 + 6000 * at] for at in range(SEEN)]
        for sound in (*sounds, early, early[20_000:], early[:50_000], samples.recording("yes.wav")):
            if like.ndim == 3:
                yield from samples.whisper_features(sound, like.shape)
            else:
                yield np.resize((sound - sound.mean()) / sound.std(), like.shape)


def tune(file, recipe):
    usual = samples.sample_inputs(file)
    name, like = next(iter(usual.items()))
    given = [
        usual | {name: x.astype(like.dtype).reshape(like.shape)} for x in first_inputs(name, like)
    ]
    start = time.perf_counter()
    fast = lw.tune(lw.load(zoo.fetch(file), threads=1), given[:SEEN], TOLERANCE)
    seconds = time.perf_counter() - start
    fast.recipe.save(recipe)
    errors = [oracle(zoo.fetch(file), x).error(list(fast.run(x).values())) for x in given[SEEN:]]
    print(f"{file}: {seconds:.0f} s, error {fast.recipe.error:.4f}, unseen {max(errors):.4f}")


def race(file, recipe, threads):
    """Prints each contender's time and error, and gives our gains."""
    path, inputs = zoo.fetch(file), samples.sample_inputs(file)
    judge, calls, errors = oracle(path, inputs), {}, {}
    for name in ("float32", "16-bit", "8-bit", "tuned"):
        model = lw.load(path, threads=threads, precision=recipe if name == "tuned" else name)
        calls[name] = partial(model.run, inputs)
        errors[name] = judge.error(list(model.run(inputs).values()))
    for peer in (*DEFAULTS, *QUANTISED):
        try:
            session, first = peers.start(peer[0], path, inputs, threads, precision=peer[1])
            calls[peer], errors[peer] = session.run, judge.error(first)
        except peers.PeerError as error:
            print(f"  {error}")
    times = {k: x.median for k, x in time_in_turns(calls, threads=threads, seconds=6).items()}
    print(
        file,
        *(f"  {k}: {x * 1e3:.1f} ms, error {errors[k]:.4f}" for k, x in times.items()),
        sep="\n",
    )

    def fastest(group):
        return min(times[peer] for peer in group if peer in times)

    gains = {name: times["float32"] / times[name] for name in ("16-bit", "8-bit", "tuned")}
    gains["16-bit over the peers"] = fastest(DEFAULTS) / times["16-bit"]
    gains["8-bit over ONNX Runtime's"] = fastest(QUANTISED) / times["8-bit"]
    return gains


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["tune", "race"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("filter", nargs="?", default="")
    parser.add_argument("--threads", type=int, default=1)
    arguments, gains = parser.parse_args(), []
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for file in (*zoo.models("large"), *zoo.ALSO_LARGE):
        recipe = arguments.folder / f"{file}.json"
        if arguments.filter in file and arguments.task == "tune":
            tune(file, recipe)
        elif arguments.filter in file:
            gains.append(race(file, recipe, arguments.threads))
    for name in gains[0] if gains else ():
        each = [x[name] for x in gains]
        print(f"{name}: {statistics.geometric_mean(each):.2f}, from", *(f"{x:.2f}" for x in each))


if __name__ == "__main__":
    main()
