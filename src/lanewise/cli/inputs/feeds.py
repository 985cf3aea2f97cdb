"""From the files on a command line to a model's inputs, with a note of each assumption."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

import lanewise as lw
from lanewise.cli.files import blaming, read_bytes
from lanewise.cli.inputs.arrays import (
    converted,
    decode_arrays,
    fits,
    holds_arrays,
    literal,
    quantised,
)
from lanewise.cli.inputs.embedded import metadata_of
from lanewise.cli.inputs.pictures import decode_picture, picture_layout, pixels_of
from lanewise.cli.inputs.preparation import Preparation
from lanewise.cli.inputs.sounds import Sound, decode_sound
from lanewise.cli.terminal import counted, shape_text, tensor_text
from lanewise.graph import NDArray, TensorInfo


class MissingInputError(lw.ArgumentError):
    """Nothing was given for one of the model's inputs."""


@dataclass
class Feeds:
    """The inputs of one run, as they are gathered."""

    model: lw.Model
    preparation: Preparation
    arrays: dict[str, NDArray] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    #: The first picture, on which results are drawn, and its height and width in the model.
    picture: Image.Image | None = None
    picture_size: tuple[int, int] = (0, 0)

    @property
    def missing(self) -> list[TensorInfo]:
        return [info for info in self.model.inputs if info.name not in self.arrays]

    def add_named(self, arguments: Sequence[str]) -> list[Path]:
        """Takes each `name=file`, `name=zeros` and `name=number`. Returns the other arguments."""
        unnamed = []
        for argument in arguments:
            if "=" not in argument or _exists(argument):
                unnamed.append(Path(argument))
                continue
            info = self._named_by(argument)
            value = argument[len(info.name) + 1 :]
            if _exists(value) or (values := literal(value, info)) is None:
                self.add_file(Path(value), info)
            else:
                with blaming(argument):
                    self._add_array(values, info, quietly=True)
        return unnamed

    def add_file(self, path: Path, info: TensorInfo | None = None) -> bytes:
        """Returns what the file holds."""
        data = read_bytes(path)
        with blaming(path):
            self.add_content(data, info)
        return data

    def add_content(self, data: bytes, info: TensorInfo | None = None) -> None:
        """Feeds `info`, by default the first input that is missing. The content tells its kind."""
        if not self.missing:
            raise lw.ArgumentError(f"one file too many: the model takes {self._all_inputs()}")
        target = info or self.missing[0]
        if holds_arrays(data):
            self._add_arrays(decode_arrays(data), [info] if info else self.missing)
        elif picture := decode_picture(data):
            self._add_picture(picture, target)
        elif sound := decode_sound(data):
            self._add_sound(sound, target)
        else:
            raise lw.ArgumentError("it is not a picture, a sound, .npy or .npz, or is damaged")

    def complete(self) -> dict[str, NDArray]:
        if missing := self.missing:
            raise MissingInputError(
                f"the model {'also ' * bool(self.arrays)}needs "
                f"{', '.join(map(tensor_text, missing))}: "
                f"give {missing[0].name}=FILE, or {missing[0].name}=zeros"
            )
        return self.arrays

    def _all_inputs(self) -> str:
        return ", ".join(map(tensor_text, self.model.inputs))

    def _named_by(self, argument: str) -> TensorInfo:
        matching = [info for info in self.model.inputs if argument.startswith(info.name + "=")]
        if not matching:
            raise lw.ArgumentError(
                f"{argument} is neither a file nor names an input: "
                f"the model takes {self._all_inputs()}"
            )
        if matching[0].name in self.arrays:
            raise lw.ArgumentError(f"input {matching[0].name!r} is given twice")
        return matching[0]

    def _add_arrays(self, arrays: dict[str, NDArray], wanted: list[TensorInfo]) -> None:
        """By name where the file has the inputs' names, and in order where it has none."""
        if named := [info for info in wanted if info.name in arrays]:
            pairs = [(arrays[info.name], info) for info in named]
        elif len(arrays) == 1 or list(arrays) == [f"arr_{i}" for i in range(len(wanted))]:
            pairs = list(zip(arrays.values(), wanted, strict=False))
        else:
            found = ", ".join(map(repr, arrays)) or "no arrays"
            raise lw.ArgumentError(f"it holds {found}, but the model takes {self._all_inputs()}")
        for array, info in pairs:
            self._add_array(array, info)

    def _add_array(self, array: NDArray, info: TensorInfo, quietly: bool = False) -> None:
        notes = []
        if array.ndim == len(info.shape) - 1 and fits((1, *array.shape), info):
            array = array[None]
            notes.append("given a batch axis")
        if not fits(array.shape, info):
            raise lw.ArgumentError(
                f"its shape {shape_text(array.shape)} doesn't fit input {tensor_text(info)}"
            )
        if array.dtype.kind == "f" and info.quant and info.dtype.kind in "iu":
            array = quantised(array, info)
            notes.append("taken as real values and quantised")
        elif array.dtype.newbyteorder("=") != info.dtype:
            notes.append(f"converted from {array.dtype.name} to {info.dtype}")
        self.arrays[info.name] = converted(array, info)
        if notes and not quietly:
            self.assumed.append(f"{info.name} is {' and '.join(notes)}")

    def _add_picture(self, picture: Image.Image, info: TensorInfo) -> None:
        layout = picture_layout(info.shape)
        if layout is None:
            raise lw.ArgumentError(f"it is a picture, but input {tensor_text(info)} can't hold one")
        width, height = layout.size_for(*(self.preparation.size or layout.usual_size(picture)))
        pixels = pixels_of(picture, layout.channels, (width, height))
        colours = "grey" if layout.channels == 1 else "BGR" if self.preparation.bgr else "RGB"
        if colours == "BGR":
            pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        values, scaling = self._normalised(pixels, info)
        self.arrays[info.name] = converted(layout.arrange(values), info)
        size = f"{width}×{height}" + ("" if layout.height and layout.width else " (see --size)")
        self.assumed.append(f"{info.name} is the picture as {size} {colours}, {scaling}")
        if self.picture is None:
            self.picture, self.picture_size = picture, (height, width)

    def _normalised(self, pixels: NDArray, info: TensorInfo) -> tuple[NDArray, str]:
        position = list(self.model.inputs).index(info)
        given = self.preparation.normalization
        rule = given or metadata_of(self.model).normalizations.get(position)
        is_real = info.dtype.kind == "f"
        if rule is None or not (given or is_real or info.quant):
            if is_real:
                return pixels / 255, "from 0 to 1 (a guess: see --range, --mean and --std)"
            if info.dtype == np.int8:
                return pixels.astype(np.int16) - 128, "from -128 to 127"
            return pixels, "from 0 to 255"

        if not {len(rule.mean), len(rule.std)} <= {1, pixels.shape[-1]}:
            raise lw.ArgumentError(
                f"mean {rule.mean} and std {rule.std} don't fit {pixels.shape[-1]} channels"
            )
        values = (pixels - np.array(rule.mean)) / np.array(rule.std)
        mean, std = (",".join(f"{x:g}" for x in each) for each in (rule.mean, rule.std))
        scaling = f"less {mean}, over {std} ({'as given' if given else 'from the model'})"
        return values if is_real else quantised(values, info), scaling

    def _add_sound(self, sound: Sound, info: TensorInfo) -> None:
        long_axes = [axis for axis, size in enumerate(info.shape) if size != 1]
        fixed = [size for size in info.shape if isinstance(size, int) and size != 1]
        if not long_axes or (fixed and fixed != [info.shape[long_axes[-1]]]):
            raise lw.ArgumentError(
                f"it is a sound, but input {tensor_text(info)} is no waveform: "
                "compute the model's features, and give them as .npy"
            )
        rate = self.preparation.rate
        samples = sound.at_rate(rate)
        note = f"{info.name} is the waveform in mono at {rate} Hz (see --rate)"
        if fixed and fixed[0] != len(samples):
            change = "cut" if len(samples) > fixed[0] else "padded with silence"
            note += f", {change} from {counted(len(samples), 'sample')} to {fixed[0]:,}"
            samples = np.pad(samples[: fixed[0]], (0, max(0, fixed[0] - len(samples))))
        if info.dtype.kind in "iu":
            # Without a scale of its own, an integer input is 16-bit PCM.
            samples = quantised(samples if info.quant else samples * 32768, info)
        shape = [-1 if axis == long_axes[-1] else 1 for axis in range(len(info.shape))]
        self.arrays[info.name] = converted(samples.reshape(shape), info)
        self.assumed.append(note)


def _exists(name: str) -> bool:
    try:
        return bool(name) and Path(name).exists()
    except OSError:  # Too long to be a file's name, as a list of numbers may be.
        return False
