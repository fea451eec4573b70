"""A frozen DINOv2, pooled at four depths."""

from typing import Any

from pydantic import PositiveInt

from distclass.images.extractors.base import Settings
from distclass.images.extractors.network import Fits, NetworkExtractor, Side, Source
from distclass.images.runtime import require_modules, serialised


class Dinov2Settings(Settings):
    model: Source = "facebook/dinov2-small"
    """A name on the Hugging Face hub, or a folder."""
    size: Side = 224
    """The side of the resized picture."""
    blocks: PositiveInt | None = None
    """Stop after this many blocks, to save time."""


class Dinov2Extractor(NetworkExtractor):
    name = "dinov2"
    version = 1
    settings_type = Dinov2Settings

    def __init__(self, /, **settings: Any) -> None:
        super().__init__(**settings)
        if self.settings["blocks"] is None:  # as recorded before the key existed, so that caches and ids hold
            del self.settings["blocks"]

    def fetch(self, fits: Fits | None = None) -> bytes:
        require_modules("The dinov2 extractor", "huggingface_hub", "safetensors")
        from distclass.images.dinov2_checkpoint import Checkpoint
        from distclass.images.dinov2_graph import build, running_bytes

        checkpoint = Checkpoint(self.settings["model"], self.settings["size"], self.settings.get("blocks"))
        model, config, feed = build(checkpoint), checkpoint.config, checkpoint.feed
        content = serialised(model, feed)
        outputs = [(output.name, config.hidden_size) for output in model.graph.output]
        packed = 5 * len(content) // 4  # the weights, laid out for multiplying
        self._record(content, feed, outputs, packed + running_bytes(checkpoint))
        if fits:
            title = f"{checkpoint.title} at dinov2.size {self.settings['size']}"
            fits(title, running_bytes(checkpoint), self.network.memory)
        return content
