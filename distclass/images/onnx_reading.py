"""Read a user's ONNX file into a model that refers to no file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from distclass.errors import InputError
from distclass.images.runtime import require_size


def read_model(file: Path, title: str) -> ModelProto:
    """`title` names the file in messages."""
    try:
        if not file.is_file():
            raise InputError(f"{title} is not a file. Give the path of an .onnx file on this machine.")
        require_size(title, file.stat().st_size)
        model = ModelProto.FromString(file.read_bytes())
        if not model.HasField("graph"):
            raise DecodeError
        model.DiscardUnknownFields()  # what cannot be searched for references is not passed on
        _embed(model, file, title)
    except DecodeError:
        raise InputError(f"{title} is damaged, or no ONNX file. Export or download it again.") from None
    except OSError as error:
        raise InputError(f"{title} cannot be read: {error}. Check its files and their permissions.") from None
    if model.ir_version >= 4:  # before that, weights had to be inputs too; since, it only hinders optimising
        weights = {tensor.name for tensor in model.graph.initializer}
        for entry in [entry for entry in model.graph.input if entry.name in weights]:
            model.graph.input.remove(entry)
    return model


def is_self_contained(content: bytes) -> bool:
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        return False
    return all(tensor.data_location != TensorProto.EXTERNAL for tensor in tensors(model))


def tensors(message: Any) -> Iterator[TensorProto]:
    """Find every tensor, however it is nested. onnx's own search leaves some kinds of place out."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from tensors(part)


def _embed(model: ModelProto, file: Path, title: str) -> None:
    # The folder in which the file is named: in the hub's cache, it is itself a link to elsewhere.
    folder, size, parts = file.parent.resolve(), file.stat().st_size, []
    for tensor in tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            parts.append((tensor, *_extent({it.key: it.value for it in tensor.external_data}, folder, title)))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    require_size(title, size + sum(length for *_, length in parts))
    for tensor, path, offset, length in parts:
        with path.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)


def _extent(entries: dict[str, str], folder: Path, title: str) -> tuple[Path, int, int]:
    """Check where a tensor says that its values lie, and give the file, the offset and the length."""
    location = entries.get("location", "")
    said = f"{title} keeps weights in {location!r}"
    try:
        path = (folder / location).resolve()
        if Path(location).is_absolute() or ".." in Path(location).parts or not path.is_relative_to(folder):
            raise InputError(
                f"{said}, and may read nothing outside its folder. Export it with its weights beside it. "
                "If they are links, as in the hub's cache, copy the folder with `cp -rL`."
            )
        if not path.is_file():
            raise InputError(f"{said}, which is missing. Copy that file into the same folder.")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise InputError(f"{said}, which is too short. Export or download both again.")
    except InputError:
        raise
    except (ValueError, TypeError, RuntimeError):  # no number, no path, or links in a loop
        raise InputError(f"{said}, by a reference that is damaged. Export it again.") from None
    return path, offset, length
