"""What a worker and its decoding process say to each other."""

import pickle
from dataclasses import dataclass
from typing import IO, Any, NamedTuple


@dataclass(frozen=True)
class Order:
    """How every file of a job is treated."""

    extractor: dict[str, Any]  # as `describe` gives it
    max_pixels: int
    timeout: float  # seconds for one file
    tag: str | None = None  # the one DICOM field to report


class Request(NamedTuple):
    """Many files at once. Each is answered as soon as it is done, so silence names the one at fault."""

    order: Order
    contents: list[bytes]
    thumbnails: bool = False


class Answer(NamedTuple):
    value: Any = None  # the features' bytes, or a thumbnail
    error: str | None = None
    tag: str | None = None
    seconds: float = 0.0


class Refusal(NamedTuple):
    """No file can be measured: the fault is the extractor's or the installation's."""

    reason: str


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message, or None if the other side has gone."""
    try:
        return pickle.load(stream)
    except (EOFError, pickle.UnpicklingError):
        return None
