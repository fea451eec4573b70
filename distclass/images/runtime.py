"""Run an ONNX file on a picture. The file's own metadata say how the picture is fed to it."""

import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from distclass.errors import InputError
from distclass.images.geometry import as_colour, as_grey, resized
from distclass.images.picture import AnyPixels

if TYPE_CHECKING:
    from onnx import ModelProto

_MOST_BYTES = 2**31 - 2**20  # protobuf's limit, less room for what is not weights
_METADATA_KEY = "distclass.feed"


@dataclass(frozen=True)
class Feed:
    """How a picture becomes a network's input."""

    name: str
    height: int
    width: int
    mean: list[float]  # one a channel
    std: list[float]
    channels_last: bool = False
    batch: int = 1  # a fixed batch is filled with copies, so that no picture affects another
    dtype: str = "float32"
    # For an output that is not batch x tokens x width, its axes in that order. An older model's file has none.
    axes: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, session: Any) -> "Feed":
        return cls(**json.loads(session.get_modelmeta().custom_metadata_map[_METADATA_KEY]))

    def tensor(self, pixels: AnyPixels) -> NDArray[Any]:
        small = resized(pixels, (self.height, self.width))
        values: NDArray[Any] = as_colour(small) if len(self.mean) == 3 else as_grey(small)[..., None]
        values = (values - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        if self.dtype == "uint8":
            values = np.rint(255 * values)
        values = values if self.channels_last else values.transpose(2, 0, 1)
        return np.ascontiguousarray(np.broadcast_to(values, (self.batch, *values.shape)), self.dtype)


def require_size(what: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(
            f"{what} takes {size / 1e9:.1f} GB or more, and one ONNX file holds at most 2 GB. "
            "Choose a smaller network."
        )


def serialised(model: "ModelProto", feed: Feed) -> bytes:
    del model.metadata_props[:]
    stated = {key: value for key, value in asdict(feed).items() if value != {}}  # the digest covers them
    model.metadata_props.add(key=_METADATA_KEY, value=json.dumps(stated))
    return model.SerializeToString(deterministic=True)


def open_session(content: bytes) -> Any:
    """Load a network to run silently, on the calling thread alone."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # else onnxruntime reports to its makers from the import on
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # so there is no pool that could spin
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # The fallback would print to stdout, and then try the same again.
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)


def reason(error: Exception) -> str:
    """Shorten onnxruntime's message, which begins with a code and may quote its own source."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^(]*\([^)]*\)", "", str(error))
    return " ".join(text.split())[:400].rstrip(".")


def features(session: Any, feed: Feed, pixels: AnyPixels) -> dict[str, NDArray[Any]]:
    """Run the network on one picture, and pool its outputs into named vectors."""
    vectors: dict[str, NDArray[Any]] = {}
    for name, values in _run(session, feed, pixels).items():
        values = values.transpose(feed.axes[name]) if name in feed.axes else values
        values = values[0] if values.shape[:1] == (feed.batch,) else values
        vectors |= _pooled(name, values, feed)
    return vectors


def with_axes(session: Any, feed: Feed, noise: AnyPixels, title: str) -> Feed:
    """Find the outputs whose axes lie in another order, by running the network on noise and on one colour."""
    flat = _run(session, feed, np.full(noise.shape, (0.3, 0.5, 0.8), np.float32))
    axes = {}
    for name, values in _run(session, feed, noise).items():
        order = list(range(values.ndim))
        batch = next((axis for axis in order if _is_batch(values, axis, feed.batch)), None)
        if batch is None or not values.size or (values.size == max(values.shape) and feed.batch == 1):
            continue
        if batch and values.ndim > 3:
            raise InputError(
                f"{title} gives {name!r} in the shape {list(values.shape)}, whose channels cannot be told. "
                "Export it with the batch as the first axis."
            )
        order.insert(0, order.pop(batch))
        if values.ndim == 3 and _has_tokens_last(flat[name].transpose(order)[0], feed):
            order[1:] = order[:0:-1]
        if order != sorted(order):
            axes[name] = order
    return replace(feed, axes=axes)


def _run(session: Any, feed: Feed, pixels: AnyPixels) -> dict[str, NDArray[Any]]:
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, session.run(None, {feed.name: feed.tensor(pixels)}), strict=True))


def _is_batch(values: NDArray[Any], axis: int, batch: int) -> bool:
    """Tell whether an axis runs over the copies of the picture."""
    return values.shape[axis] == batch and np.allclose(values, values.take([0], axis), 1e-2, 1e-3)


def _has_tokens_last(values: NDArray[Any], feed: Feed) -> bool:
    """A flat picture's tokens are alike but for their positions, and there is one for each patch."""
    patches = {(feed.height // side) * (feed.width // side) for side in range(1, feed.height + 1)}
    first, last = (bool({length, length - 1} & patches) for length in values.shape)
    down, across = (values.astype(float).std(axis).mean() for axis in (0, 1))
    return bool(across < down * (0.5 if last and not first else 0.01))


def _pooled(name: str, values: NDArray[Any], feed: Feed) -> dict[str, NDArray[Any]]:
    if values.size == 0 or values.size == max(values.shape, default=1):
        return {name: values.ravel()}
    if values.ndim == 2:  # tokens, of which the first is usually the class token
        return {f"{name}.first": values[0], f"{name}.mean": values.mean(axis=0, dtype=float)}
    channels = np.moveaxis(values, -1, 0) if _has_channels_last(values.shape, feed) else values
    return {f"{name}.mean": channels.mean(axis=tuple(range(1, values.ndim)), dtype=float)}


def _has_channels_last(shape: tuple[int, ...], feed: Feed) -> bool:
    """A map need not be laid out as the input is. Its rows and columns have the picture's proportions."""
    as_last, as_first = (
        abs(np.log(rows * feed.width / (columns * feed.height))) for rows, columns in (shape[:2], shape[-2:])
    )
    return feed.channels_last if as_last == as_first else as_last < as_first
