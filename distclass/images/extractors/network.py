"""What the extractors that run a neural network share."""

from abc import abstractmethod
from dataclasses import dataclass

from distclass.images.extractors.base import Extractor


@dataclass(frozen=True)
class Network:
    """What is recorded of an ONNX file. It is enough to name the features and to plan memory."""

    digest: str  # SHA-256
    outputs: list[tuple[str, int]]  # the name and the width of each
    memory: int  # the most bytes that a process needs to load and run it


class NetworkExtractor(Extractor):
    """The client calls `fetch` once. A process that measures sets `network` from the record, and calls `load`."""

    network: Network

    @abstractmethod
    def fetch(self) -> bytes:
        """Make the network into one ONNX file that needs no other, and set `network`."""

    def load(self, content: bytes) -> None:
        """Prepare to run what `fetch` gave, on the calling thread alone."""
        raise NotImplementedError
