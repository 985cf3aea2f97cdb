"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[
    Path,
    Argument(metavar="MODEL", help="A .tflite or .onnx file, or BUNDLE.task[/MEMBER]."),
]
Threads = Annotated[int | None, Option(min=1, help="How many threads to use.")]
Target = Annotated[
    str | None,
    Option(help="avx512, avx2, sse4, neon, reference or gpu. [default: the CPU's best]"),
]
Precision = Annotated[
    str | None,
    Option(metavar="P", help="float32, 16-bit, 8-bit, or a recipe from `tune`. [default: float32]"),
]
Weights = Annotated[
    str | None, Option(metavar="8-bit|4-bit", help="Quantise a float language model as it loads.")
]
ValueRange = Annotated[
    str | None, Option("--range", metavar="LOW,HIGH", help="The values of black and white.")
]
Mean = Annotated[str | None, Option(metavar="R,G,B", help="Taken from 0-255 pixels.")]
Std = Annotated[str | None, Option(metavar="R,G,B", help="Then divides them.")]
Size = Annotated[
    str | None, Option(metavar="WxH", help="A picture's size, if the model leaves it open.")
]
Bgr = Annotated[bool, Option("--bgr", help="Put blue first, as OpenCV does.")]
Rate = Annotated[int, Option(min=1000, max=384_000, help="The model's sample rate.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="[NAME=]1x3x48x320", help="An input's shape, if it has open sizes."),
]
TimingInputs = Annotated[
    list[str] | None,
    Argument(metavar="[INPUT]...", help="As for `run`. Inputs that are not given are made up."),
]
