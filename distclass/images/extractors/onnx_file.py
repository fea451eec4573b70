"""Any network of the user's, as an ONNX file.

Its only input is a batch of pictures: grey or colour, channels first or last, floats or bytes. Every output gives
features: a vector itself, tokens their first and their mean, and a map each channel's mean. Weights in separate
files must lie inside the file's folder, and all must come to under 2 GB.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.images.extractors.base import Settings
from distclass.images.extractors.network import Fits, NetworkExtractor, Side, Source, network_memory
from distclass.images.runtime import (
    Feed,
    features,
    reason,
    require_modules,
    serialised,
    tried_session,
    with_axes,
)

_USUAL_SIDE = 224
_INPUT_TYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_NUMBERS = re.compile(r"tensor\((float|float16|double|u?int(8|16|32|64)|bool)\)")
_BYTES_A_WEIGHT = 14  # optimising a convolution makes some three copies of it in float32
_BYTES_A_PIXEL = 2560  # of the input: ten maps of 64 channels at full size, as in a U-Net


def _listed(given: Any) -> Any:
    if isinstance(given, str):
        return given.strip("[]() ").replace(",", " ").split()
    return [given] if np.isscalar(given) else given


def _running_bytes(feed: Feed) -> int:
    return _BYTES_A_PIXEL * feed.batch * feed.height * feed.width


_PerChannel = Field(min_length=1, max_length=3), BeforeValidator(_listed)


class OnnxSettings(Settings):
    model: Source | None = None
    """The network's file."""
    size: Side | None = None
    """The side of the resized picture. Default: the file's, else 224."""
    mean: Annotated[list[FiniteFloat], *_PerChannel] = Field([0.0])
    """Subtracted from pixels of 0 to 1: one number, or one a channel."""
    std: Annotated[list[Annotated[FiniteFloat, Field(gt=0)]], *_PerChannel] = Field([1.0])
    """What they are then divided by."""


class OnnxExtractor(NetworkExtractor):
    name = "onnx"
    version = 1
    settings_type = OnnxSettings

    def fetch(self, fits: Fits | None = None) -> bytes:
        if self.settings["model"] is None:
            raise InputError("The onnx extractor needs a network. Name its file: --set onnx.model=FILE.onnx")
        require_modules("The onnx extractor")
        from distclass.images.onnx_reading import read_model, tensors

        model = read_model(Path(os.path.expanduser(self.settings["model"])), self._title)
        weight_bytes = _BYTES_A_WEIGHT * sum(math.prod(tensor.dims) for tensor in tensors(model))
        feed, outputs = self._trial(model.SerializeToString(), weight_bytes, fits)
        if feed.dtype != "uint8" and not self._normalises:
            messages.note(
                "The network gets pixels from 0 to 1. If it expects others, set onnx.mean and onnx.std."
            )
        content = serialised(model, feed)
        self._record(content, feed, outputs, weight_bytes + _running_bytes(feed))
        return content

    @property
    def _title(self) -> str:
        return f"onnx.model {self.settings['model']!r}"

    @property
    def _normalises(self) -> bool:
        return any(self.settings["mean"]) or set(self.settings["std"]) != {1}

    def _trial(
        self, content: bytes, weight_bytes: int, fits: Fits | None
    ) -> tuple[Feed, list[tuple[str, int]]]:
        """Run the network, to learn how it takes a picture and what it gives."""
        session = tried_session(content, self._title)
        for output in session.get_outputs():
            if not _NUMBERS.fullmatch(output.type):
                raise InputError(
                    f"{self._title} gives {output.name!r} as {output.type}, which is no array of numbers. "
                    "Export it without that output."
                )
        failures = []
        for feed in self._feeds(session.get_inputs()):
            if fits:
                title = f"{self._title} at onnx.size {max(feed.height, feed.width)}"
                fits(
                    title, _running_bytes(feed), network_memory(content, weight_bytes + _running_bytes(feed))
                )
            noise = np.random.default_rng(0).random((feed.height, feed.width, 3), np.float32)
            try:
                feed = with_axes(session, feed, noise, self._title)
                runs = [features(session, feed, pixels) for pixels in (noise, noise, np.sort(noise, axis=0))]
            except InputError:
                raise
            except Exception as error:
                failures.append(f"a picture of {feed.height} x {feed.width} pixels: {reason(error)}")
            else:
                return feed, self._outputs(*runs)
        raise InputError(
            f"{self._title} fails on {failures[0]}. Set onnx.size to the size that it was made for, or export it again."
        )

    def _feeds(self, inputs: list[Any]) -> Iterator[Feed]:
        """List the ways to feed the network that its file allows, the likeliest first."""
        if len(inputs) != 1:
            raise InputError(
                f"{self._title} has the inputs [{quoted(entry.name for entry in inputs)}]. "
                "Export it with the picture as its only input."
            )
        [entry] = inputs
        shape = [length if isinstance(length, int) and length > 0 else None for length in entry.shape] or [
            None
        ] * 4
        layouts = [(1, 3), (3, 3), (1, 1), (3, 1)] if len(shape) == 4 else []  # the channels' axis and number
        stated = [(axis, count) for axis, count in layouts if shape[axis] == count]
        layouts = stated[:1] or [(axis, count) for axis, count in layouts if shape[axis] is None]
        if not layouts or entry.type not in _INPUT_TYPES:
            raise InputError(
                f"{self._title} takes {entry.type} in the shape {entry.shape}. Export it for floats or uint8, "
                "as batch x channels x height x width or with the channels last, and for 1 or 3 channels."
            )
        dtype = _INPUT_TYPES[entry.type]
        if dtype == "uint8" and self._normalises:
            raise InputError(f"{self._title} takes bytes from 0 to 255. Leave onnx.mean and onnx.std out.")
        for axis, count in layouts:
            height, width = self._sides(shape[2:] if axis == 1 else shape[1:3])
            mean, std = (self._per_channel(key, count) for key in ("mean", "std"))
            yield Feed(entry.name, height, width, mean, std, axis == 3, shape[0] or 1, dtype)

    def _sides(self, stated: list[int | None]) -> list[int]:
        size, fixed = self.settings["size"], [side for side in stated if side]
        if size is not None and any(side != size for side in fixed):
            shown = " x ".join(str(side or "any") for side in stated)
            raise InputError(
                f"onnx.size is {size}, but {self._title} takes {shown} pixels. Leave onnx.size out."
            )
        return [side or size or max(fixed, default=_USUAL_SIDE) for side in stated]

    def _per_channel(self, key: str, channels: int) -> list[float]:
        values = self.settings[key]
        if len(values) not in (1, channels):
            raise InputError(
                f"onnx.{key} has {len(values)} numbers, but {self._title} takes "
                f"{'grey' if channels == 1 else 'colour'} pictures. Give one number, or one a channel."
            )
        return values * (channels // len(values))

    def _outputs(
        self, first: dict[str, Any], again: dict[str, Any], other: dict[str, Any]
    ) -> list[tuple[str, int]]:
        """Check the vectors of two runs on one picture and of one on another, and list their widths."""
        if not first:
            raise InputError(f"{self._title} has no outputs. Export it again.")
        for name, vector in first.items():
            if not len(vector) or len(other.get(name, ())) != len(vector):
                problem = "is empty or varies in length. Export it without that output"
            elif not np.isfinite(vector).all():
                problem = "is NaN or infinite. Check onnx.mean and onnx.std, or export it in float32"
            elif not np.array_equal(vector, again.get(name, ())):
                problem = "is random. Export it in evaluation mode, without dropout"
            else:
                continue
            raise InputError(f"{self._title} has the output {name!r}, which {problem}.")
        return [(name, len(vector)) for name, vector in first.items()]
