"""What the extractors that run a neural network share."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from distclass.images.extractors.base import Extractor
from distclass.images.geometry import resizing_bytes
from distclass.images.picture import AnyPixels, Shape
from distclass.images.runtime import Feed, features, stored_session

Source = Annotated[
    str,
    Field(min_length=1, coerce_numbers_to_str=True),
    BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given),
]
Side = Annotated[int, Field(ge=1, le=4096)]
# Is called before the client runs a network, with its title, the bytes of its activations and those of its
# `Network.memory`. It may raise.
Fits = Callable[[str, int, int], None]

_RUNTIME_BYTES = 96 << 20  # the libraries themselves


def network_memory(content: bytes, working: int) -> int:
    """Estimate `Network.memory`. `working` is what onnxruntime takes beside the file and its parsed form."""
    return _RUNTIME_BYTES + 2 * len(content) + working


@dataclass(frozen=True)
class Network:
    """What is recorded of an ONNX file. It is enough to name the features and to plan memory."""

    digest: str  # SHA-256
    outputs: list[tuple[str, int]]  # the name and the width of each
    memory: int  # the most bytes that a process needs to load and run it
    side: int  # the longer side of the pictures that it takes


class NetworkExtractor(Extractor):
    """The client calls `fetch` once. A process that measures sets `network` from the record, and calls `load`."""

    network: Network

    @abstractmethod
    def fetch(self, fits: Fits | None = None) -> bytes:
        """Make the network into one ONNX file that needs no other, and set `network`."""

    def load(self, content: bytes) -> None:
        """Prepare to run what `fetch` gave, on the calling thread alone."""
        self._session = stored_session(content, f"The stored network of the {self.name} extractor")
        self._feed = Feed.of(self._session)

    @cached_property
    def feature_names(self) -> list[str]:
        return [f"{name}_{index}" for name, width in self.network.outputs for index in range(width)]

    def compute(self, pixels: AnyPixels) -> NDArray[Any]:
        return np.concatenate(list(features(self._session, self._feed, pixels).values()))

    def _working_bytes(self, shape: Shape) -> int:
        side = self.network.side
        return resizing_bytes(shape, side) + 4 * 12 * side**2  # and four copies in colour

    def _record(self, content: bytes, feed: Feed, outputs: list[tuple[str, int]], working: int) -> None:
        """Set `network`."""
        memory = network_memory(content, working)
        self.network = Network(
            hashlib.sha256(content).hexdigest(), outputs, memory, max(feed.height, feed.width)
        )
