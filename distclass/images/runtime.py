"""Run an ONNX file on a picture. The file's own metadata say how the picture is fed to it."""

import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from distclass.errors import InputError, missing_extra
from distclass.images.geometry import as_colour, as_grey, resized
from distclass.images.picture import WHOLE, AnyPixels, Pixels

if TYPE_CHECKING:
    from onnx import ModelProto

_MOST_BYTES = 2**31 - 2**20  # protobuf's limit, less room for what is not weights
_METADATA_KEY = "distclass.feed"
_FEWEST_PATCHES = 49  # smaller numbers are too common to be evidence
_EXTRA_TOKENS = (0, 1, 2, 4, 5, 8, 9)  # for the class, distillation and registers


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


def tried_session(
    content: bytes,
    title: str,
    cure: str = "Export it again with ONNX's standard operators, or upgrade onnxruntime.",
) -> Any:
    """Load a file that may not load."""
    try:
        return open_session(content)
    except Exception as error:  # onnxruntime's errors share no other class
        raise InputError(f"{title} cannot be loaded: {reason(error)}. {cure}") from None


def stored_session(content: bytes, title: str) -> Any:
    """Load a file from a store or a model, which may come from anyone."""
    require_modules(title)
    if b"location" in content:  # the key under which ONNX names another file. Importing onnx is slow
        from distclass.images.onnx_reading import is_self_contained

        if not is_self_contained(content):
            raise InputError(f"{title} is damaged, or refers to other files. Make the model again.")
    cure = "Install the onnxruntime that it was made with on every node, or make the model again."
    return tried_session(content, title, cure)


def require_modules(user: str, *more: str) -> None:
    """Refuse to go on without the packages that run a network, and perhaps some more."""
    if not all(map(find_spec, ("onnx", "onnxruntime", *more))):
        raise InputError(missing_extra(user, "network"))


def reason(error: Exception) -> str:
    """Shorten onnxruntime's message, which begins with a code and may quote its own source."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^(]*\([^)]*\)", "", str(error))
    return " ".join(text.split())[:400].rstrip(".")


def features(session: Any, feed: Feed, pixels: AnyPixels) -> dict[str, NDArray[Any]]:
    """Run the network on one picture, and pool its outputs into named vectors."""
    vectors: dict[str, NDArray[Any]] = {}
    for name, values in outputs_of(session, feed, pixels).items():
        values = values.transpose(feed.axes[name]) if name in feed.axes else values
        values = values[0] if values.shape[:1] == (feed.batch,) else values
        vectors |= _pooled(name, values, feed)
    return vectors


def with_axes(session: Any, feed: Feed, noise: AnyPixels, title: str) -> Feed:
    """Find the outputs whose axes lie in another order, by running the network on noise."""
    probes: list[dict[str, NDArray[Any]]] = []
    axes = {}
    for name, values in outputs_of(session, feed, noise).items():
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
        if values.ndim == 3:
            probes = probes or [outputs_of(session, feed, pixels) for pixels in _probes(noise[WHOLE])]
            is_last = _has_tokens_last([each[name].transpose(order)[0] for each in probes], feed)
            if is_last is None:
                raise InputError(
                    f"{title} gives {name!r} in the shape {list(values.shape)}, whose tokens cannot be told from "
                    "their width. Export it as batch x tokens x width, or pooled."
                )
            if is_last:
                order[1:] = order[:0:-1]
        if order != sorted(order):
            axes[name] = order
    return replace(feed, axes=axes)


def outputs_of(session: Any, feed: Feed, pixels: AnyPixels) -> dict[str, NDArray[Any]]:
    return outputs_for(session, {feed.name: feed.tensor(pixels)})


def outputs_for(session: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, session.run(None, inputs), strict=True))


def _is_batch(values: NDArray[Any], axis: int, batch: int) -> bool:
    """Tell whether an axis runs over the copies of the picture."""
    return values.shape[axis] == batch and np.allclose(values, values.take([0], axis), 1e-2, 1e-3)


def _probes(noise: Pixels) -> list[Pixels]:
    """Make a grey picture, one with noise in its top left quarter, and one with the same in its bottom right."""
    grey, early, late = (np.full(noise.shape, 0.5, np.float32) for _ in range(3))
    rows, columns = (max(1, side // 2) for side in noise.shape[:2])
    early[:rows, :columns] = late[-rows:, -columns:] = noise[:rows, :columns]
    return [grey, early, late]


def _has_tokens_last(probed: list[NDArray[Any]], feed: Feed) -> bool | None:
    """Find the axis along which the response moves with the noise. Failing that, go by the number of patches.

    None means that both lengths could be the tokens', and the last is an unlikely width.
    """
    grey, early, late = (each.astype(float) for each in probed)
    if not grey.shape == early.shape == late.shape or not grey.size:
        return False
    with np.errstate(all="ignore"):
        moves = _centre((late - grey) ** 2) - _centre((early - grey) ** 2)
    first, last = moves > np.clip(2.5 / np.sqrt(grey.shape), 0.1, 0.45)  # more than chance gives
    if first or last:
        return not first
    sides = (side for side in range(1, feed.height + 1) if feed.height % side == feed.width % side == 0)
    patches = [feed.height * feed.width // side**2 for side in sides]
    counts = {each + extra for each in patches if each >= _FEWEST_PATCHES for extra in _EXTRA_TOKENS}
    rows, columns = grey.shape
    if columns not in counts or columns % 8 == 0 or (rows in counts and rows % 8):
        return False
    return None if rows in counts else True


def _centre(weights: NDArray[Any]) -> NDArray[Any]:
    """Give the centre of mass, as a share of each axis."""
    return np.tensordot(np.indices(weights.shape), weights) / weights.sum() / np.array(weights.shape)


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
