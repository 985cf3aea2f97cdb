"""Races the operators of detectors, recommenders and audio front ends against ONNX Runtime,
and .tflite's against LiteRT.

    python -m scripts.operator_timings [PART OF A NAME] [--threads N] [--steps]

Each is a model of its own, at the sizes of the real model that its name gives.
"""

import argparse
import sys

import numpy as np

from scripts.detectors import options, race
from tests.formats.onnx.models import Fed, floats, from_text, integers, one_node
from tests.formats.onnx.test_embedding_bags import CONSTANTS, SCRIPTED
from tests.formats.tflite.models import OneOperator, const, given, ints, state
from tests.support import rng

F, I64 = np.float32, np.int64


def grid_sample(images, points):
    return one_node("GridSample", floats(*images), Fed(floats(images[0], *points, 2)))


def warp(images, side, reach):
    """A window of points in each image, which moves by up to `reach` of its sides."""
    (batch, *_), steps = (
        images,
        [np.linspace(-1, 1, n) * n / size for n, size in zip(side, images[2:], strict=True)],
    )
    window = np.stack(np.meshgrid(*steps[::-1]), -1)
    return one_node("GridSample", floats(*images), Fed(F(window + reach * floats(batch, 1, 1, 2))))


def top_k(shape, k):
    return one_node("TopK", floats(*shape), I64([k]), outputs=("values", "indices"))


def boxes(count, side):
    corners = floats(count, 2, low=0, high=side)
    return np.concatenate([corners, corners + floats(count, 2, low=0.01, high=0.2) * side], 1)


def suppression(count, classes, power, most, overlap, least):
    scores = Fed(floats(1, classes, count, low=0) ** power)
    limits = I64([most]), F([overlap]), F([least])
    return one_node("NonMaxSuppression", boxes(count, 640)[None], scores, *limits)


def roi_align(images, count, bins, samples):
    operands = floats(*images), Fed(boxes(count, images[2])), Fed(np.zeros(count, I64))
    return one_node(
        "RoiAlign", *operands, output_height=bins, output_width=bins, sampling_ratio=samples
    )


def deform_conv(channels, side):
    x, filters = floats(1, channels, side, side), floats(channels, channels, 3, 3)
    offsets, mask = Fed(2 * floats(1, 18, side, side)), Fed(floats(1, 9, side, side))
    return one_node("DeformConv", x, filters, offsets, floats(channels), mask, pads=[1] * 4)


def embedding_bags(rows, width, bags, each):
    head = f"g (int64[N] ids, int64[B] offsets, float[N] weights) => (float[B, {width}] y)"
    body = (SCRIPTED % ("ReduceSum", "terms")).replace("[20]", f"[{width}]")
    inputs = {"ids": integers(I64, bags * each, low=0, high=rows - 1)}
    inputs |= {"offsets": np.arange(bags) * each, "weights": floats(bags * each)}
    return from_text(head + body, **{**CONSTANTS, "table": floats(rows, width)}), inputs


def col2im(shape, image, block, **how):
    return one_node("Col2Im", floats(*shape), I64(image), I64(block), **how)


def antialias(shape, side, mode):
    sizes = I64([*shape[:2], side, side])
    return one_node("Resize", floats(*shape), None, None, sizes, mode=mode, antialias=1)


def stft(samples, length, step):
    return one_node("STFT", floats(1, samples, 1), I64(step), F(np.hanning(length)))


def dft(shape, axis, **how):
    return one_node("DFT", floats(*shape), None, I64(axis), **how)


def tflite(kind, operands, outputs, **how):
    model = OneOperator(kind, operands, outputs, how)
    return model.to_bytes(), model.feeds


def layer_norm_lstm(steps, features, units, size):
    def gates(*shape):
        return [const(floats(*shape) / F(shape[-1]) ** 0.5) for _ in range(4)]

    weights = [*gates(units, features), *gates(units, size), None, None, None, *gates(units)]
    weights += [gates(size, units)[0], None, state((1, size)), state((1, units)), *gates(units)]
    operands, how = [given(floats(1, steps, features)), *weights], {"fused_activation_function": 4}
    return tflite("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, ["float32"], **how)


def soft_suppression(count, most):
    limits = [const(F(limit)) for limit in (1.0, 0.05, 0.25)]
    operands = [
        given(boxes(count, 1)),
        given(F(rng.permutation(count) / count)),
        ints(most),
        *limits,
    ]
    return tflite("NON_MAX_SUPPRESSION_V5", operands, ["int32", "float32", "int32"])


def sparse_embeddings(rows, width, bags, each):
    ids, places = integers("i4", bags * each, low=0, high=rows - 1), np.ndindex(bags, each)
    operands = [given(ids), given(np.int32(list(places))), ints([bags, each])]
    operands += [given(floats(bags * each)), const(floats(rows, width))]
    return tflite("EMBEDDING_LOOKUP_SPARSE", operands, ["float32"], combiner=0)


CASES = {
    "GridSample, RT-DETR": lambda: grid_sample((8, 32, 80, 80), (300, 4)),
    "GridSample, RAFT": lambda: warp((2852, 1, 46, 62), (9, 9), 1),
    "GridSample, RIFE": lambda: warp((1, 3, 448, 256), (448, 256), 0.1),
    "TopK, CenterNet": lambda: top_k((1, 1310720), 100),
    "TopK, RT-DETR": lambda: top_k((1, 8400), 300),
    "TopK, Mask R-CNN": lambda: top_k((1, 163200), 1000),
    "TopK, a router of experts": lambda: top_k((512, 64), 8),
    "TopK, the best class": lambda: top_k((8400, 80), 1),
    "TopK, sorting a vocabulary": lambda: top_k((1, 50257), 50257),
    "NonMaxSuppression, YOLO": lambda: suppression(8400, 80, 600, 100, 0.5, 0.25),
    "NonMaxSuppression, SSD": lambda: suppression(1917, 90, 1, 100, 0.6, 0),
    "NonMaxSuppression, Mask R-CNN": lambda: suppression(4700, 1, 1, 2**63 - 1, 0.7, 0),
    "RoiAlign, Mask R-CNN's boxes": lambda: roi_align((1, 256, 100, 136), 1000, 7, 2),
    "RoiAlign, Detectron2's masks": lambda: roi_align((1, 256, 100, 136), 100, 14, 0),
    "DeformConv, CenterNet": lambda: deform_conv(64, 128),
    "DeformConv, ResNet": lambda: deform_conv(256, 40),
    "NonZero, Mask R-CNN": lambda: one_node("NonZero", floats(90000) > 0.9),
    "NonZero, SuperPoint": lambda: one_node("NonZero", F(floats(480, 640) > 0.99)),
    "embedding bags, DLRM": lambda: embedding_bags(200_000, 64, 256, 40),
    "Col2Im, VOLO": lambda: col2im((1, 1728, 196), [28, 28], [3, 3], strides=[2, 2], pads=[1] * 4),
    "Col2Im, Vocos": lambda: col2im((1, 1024, 400), [1, 103168], [1, 1024], strides=[1, 256]),
    "Col2Im, MobileViT": lambda: col2im((1, 512, 256), [32, 32], [2, 2], strides=[2, 2]),
    "Resize, a photo for CLIP": lambda: antialias((1, 3, 1080, 1920), 224, "cubic"),
    "Resize, a mask of SAM": lambda: antialias((1, 1, 1024, 1024), 256, "linear"),
    "Resize, DINOv2's positions": lambda: antialias((1, 384, 37, 37), 16, "cubic"),
    "STFT, Whisper": lambda: stft(480_000, 400, 160),
    "STFT, a vocoder": lambda: stft(110_250, 1024, 256),
    "DFT, LaMa": lambda: dft((1, 192, 64, 64, 2), 2),
    "DFT, FNet": lambda: dft((1, 512, 768, 1), 2),
    "DFT, one frame of a denoiser": lambda: dft((1, 512, 1), 1, onesided=1),
    "tflite RFFT2D, YAMNet": lambda: tflite(
        "RFFT2D", [given(floats(96, 1, 400)), ints([1, 512])], ["complex64"]
    ),
    "tflite TOPK_V2, EfficientDet": lambda: tflite(
        "TOPK_V2", [given(floats(1, 49104)), ints(1000)], ["float32", "int32"]
    ),
    "tflite soft NMS, EfficientDet": lambda: soft_suppression(5000, 100),
    "tflite embedding bags": lambda: sparse_embeddings(200_000, 64, 256, 40),
    "tflite layer-norm LSTM, RNN-T": lambda: layer_norm_lstm(20, 640, 2048, 640),
    "tflite layer-norm LSTM, keywords": lambda: layer_norm_lstm(49, 40, 256, 128),
}


def main():
    arguments = options(argparse.ArgumentParser(description=__doc__))
    chosen = {name: make for name, make in CASES.items() if arguments.pattern in name}
    leads = [race(name, *make(), arguments) for name, make in chosen.items()]
    return 0 if min(leads) >= 1 else "That misses the goal."


if __name__ == "__main__":
    sys.exit(main())
