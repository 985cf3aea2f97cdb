"""Races detectors with random weights against ONNX Runtime, and holds them to its results.

    pip install torch torchvision transformers
    python -m scripts.detectors FOLDER [PART OF A NAME] [--threads N] [--steps]

Models that are already in the folder are not exported again, and racing them needs no PyTorch.
"""

import argparse
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise.bench import agreement, peers
from lanewise.bench.timing import time_in_turns

GOAL = 1.2


def export(module, path, example, **options):
    import torch

    with torch.no_grad():
        options |= {"dynamo": False, "opset_version": 17, "input_names": ["x"]}
        torch.onnx.export(module.eval(), (example,), path, **options)


def calibrated(module, example):
    """With batch norms that have seen an input. Otherwise values grow or shrink with each layer,
    until most scores are equal, and rounding decides which boxes are chosen."""
    import torch

    module.eval()
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.train().momentum = 1.0
            torch.nn.init.normal_(norm.bias, 1.0, 0.1)
    with torch.no_grad():
        module(example)
    return module


def make_rt_detr(path, x):
    from transformers import RTDetrConfig, RTDetrForObjectDetection

    model = calibrated(RTDetrForObjectDetection(RTDetrConfig(num_labels=80)), x)
    forward = model.forward
    model.forward = lambda x: forward(x)[:2]
    export(model, path, x)


def make_mask_rcnn(path, x):
    from torchvision.models import detection

    model = detection.maskrcnn_resnet50_fpn(weights_backbone=None)
    export(calibrated(model, [x]), path, [x], dynamic_axes={"x": {1: "height", 2: "width"}})


def make_centernet_head(path, x):
    import torch
    from torch import nn

    class Head(nn.Module):
        """The peaks of a heat map for each class, with the size and offset of the box at each."""

        def __init__(self):
            super().__init__()
            self.heads = nn.ModuleList(
                nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, count, 1))
                for count in (80, 2, 2)
            )

        def forward(self, x):
            heat, *others = (head(x) for head in self.heads)
            heat = heat.sigmoid()
            peaks = heat * (nn.functional.max_pool2d(heat, 3, 1, 1) == heat)
            scores, found = peaks.flatten(1).topk(100)
            pixels = heat.shape[2] * heat.shape[3]
            boxes = torch.cat(others, 1).flatten(2).transpose(1, 2)
            return scores, found, boxes.gather(1, (found % pixels)[..., None].expand(-1, -1, 4))

    export(Head(), path, x)


MODELS = {
    "rt_detr.onnx": (make_rt_detr, (1, 3, 640, 640)),
    # It scales this by just 2. At other scales ONNX Runtime rounds the positions, which on noise
    # puts its features ten times as far from float64's as ours.
    "mask_rcnn.onnx": (make_mask_rcnn, (3, 400, 528)),
    "centernet_head.onnx": (make_centernet_head, (1, 64, 128, 128)),
}


def in_their_order(ours, theirs):
    """Detections whose scores differ by a rounding error may come in either order."""
    distances = sum(
        abs(a[:, None] - b).reshape(len(a), len(a), -1).max(-1) / abs(b).max()
        for a, b in zip(ours, theirs, strict=True)
        if a.ndim <= 2
    )
    order = distances.argmin(0)
    return [x[order] for x in ours] if len(set(order)) == len(order) else ours


def race(name, data, inputs, arguments, *, in_any_order=False):
    """Against the format's own runtime. Prints a line, and gives the lead, or 0 if it is wrong."""
    threads = arguments.threads
    model = lw.load(data, threads=threads, fallback=False)
    session, expected = peers.start(peers.USUAL_PEERS[model.format][0], data, inputs, threads)
    if not isinstance(inputs, dict):
        inputs = {info.name: x for info, x in zip(model.inputs, inputs, strict=True)}
    calls = {"ours": partial(model.run, inputs), "theirs": session.run}
    results = [list(model.run(inputs).values()), expected]
    if [x.shape for x in results[0]] != [x.shape for x in expected]:
        print(f"{name}: the results have other shapes")
        return 0
    if in_any_order:
        results = [[np.squeeze(x) for x in side] for side in results]
        results[0] = in_their_order(*results)
    as_reals = ([x.view(x.real.dtype) for x in side] for side in results)
    pairs = zip(*as_reals, strict=True)
    objection = next(filter(None, (agreement.float_rule(*pair) for pair in pairs)), None)
    timings = time_in_turns(
        calls, warmup=1, repeats=arguments.repeats, seconds=0.3, threads=threads
    )
    ours, theirs = (timing.median * 1e3 for timing in timings.values())
    verdict = objection or "right"
    print(f"{name}: {ours:.3f} ms against {theirs:.3f}, lead {theirs / ours:.2f}, {verdict}")
    if arguments.steps:
        times = Counter()
        for step in model.profile(inputs, repeats=3):
            times[f"{step.name} on {step.kernel or step.runs_on}"] += step.seconds * 1e3
        print(*(f"  {ms:9.3f} ms  {step}" for step, ms in times.most_common(12)), sep="\n")
    return 0 if objection else theirs / ours


def options(parser):
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--steps", action="store_true", help="show where the time goes")
    return parser.parse_args()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    arguments, leads = options(parser), []
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, (make, shape) in MODELS.items():
        if arguments.pattern in name:
            path, x = arguments.folder / name, np.random.default_rng(0).random(shape, np.float32)
            if not path.exists():
                import torch

                torch.manual_seed(0)
                make(path, torch.from_numpy(x))
            leads.append(race(name, path, {"x": x}, arguments, in_any_order=True))
    return 0 if min(leads) >= GOAL else "That misses the goal."


if __name__ == "__main__":
    sys.exit(main())
