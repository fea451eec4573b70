"""Frozen vision transformers, pooled at four depths: DINOv2, and the vision tower of SigLIP 2."""

from typing import Any, Literal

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
    precision: Literal["float32", "int8"] = "float32"
    """`int8` is faster with VNNI, but its features depend a little on the processor."""


class Siglip2Settings(Dinov2Settings):
    model: Source = "google/siglip2-base-patch16-224"
    """A name on the Hugging Face hub, or a folder."""


class Dinov2Extractor(NetworkExtractor):
    name = "dinov2"
    version = 1
    settings_type = Dinov2Settings

    def __init__(self, /, **settings: Any) -> None:
        super().__init__(**settings)
        # These defaults go unrecorded, as before their keys existed, so that caches and ids hold.
        for key, default in ("blocks", None), ("precision", "float32"):
            if self.settings[key] == default:
                del self.settings[key]

    def fetch(self, fits: Fits | None = None) -> bytes:
        require_modules(f"The {self.name} extractor", "huggingface_hub", "safetensors")
        from distclass.images.vit_checkpoint import Checkpoint
        from distclass.images.vit_graph import build, running_bytes

        checkpoint = Checkpoint(self.name, **self.settings)
        model, config, feed = build(checkpoint), checkpoint.config, checkpoint.feed
        content = serialised(model, feed)
        outputs = [(output.name, config.hidden_size) for output in model.graph.output]
        packed = 5 * len(content) // 4  # the weights, laid out for multiplying
        self._record(content, feed, outputs, packed + running_bytes(checkpoint))
        if fits:
            title = f"{checkpoint.title} at {self.name}.size {feed.height}"
            fits(title, running_bytes(checkpoint), self.network.memory)
        return content


class Siglip2Extractor(Dinov2Extractor):
    name = "siglip2"
    settings_type = Siglip2Settings
