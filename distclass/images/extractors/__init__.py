"""Find extractors by name: the built-in ones, and those that installed packages register."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import entry_points
from typing import Any

from distclass.errors import InputError, suggestion
from distclass.images.decode import POLICY
from distclass.images.extractors.base import Extractor, Settings
from distclass.images.extractors.fundus import FundusExtractor, FundusExtractorV1
from distclass.images.extractors.mammogram import MammogramExtractor, MammogramExtractorV1
from distclass.images.extractors.network import Network, NetworkExtractor
from distclass.images.extractors.onnx_file import OnnxExtractor
from distclass.images.extractors.pixels import PixelsExtractor
from distclass.images.extractors.texture import TextureExtractor
from distclass.images.extractors.vit import Dinov2Extractor, Siglip2Extractor

__all__ = [
    "DEFAULT_EXTRACTOR",
    "Extractor",
    "Settings",
    "describe",
    "extractor_names",
    "get_extractor",
    "restore",
]

DEFAULT_EXTRACTOR = "texture"
ENTRY_POINT_GROUP = "distclass.extractors"

# Every version that a model may have recorded. The last of a name is the one in use.
_BUILT_IN: tuple[type[Extractor], ...] = (
    PixelsExtractor,
    TextureExtractor,
    MammogramExtractorV1,
    MammogramExtractor,
    FundusExtractorV1,
    FundusExtractor,
    Dinov2Extractor,
    Siglip2Extractor,
    OnnxExtractor,
)


def extractor_names() -> list[str]:
    return sorted({*(kind.name for kind in _BUILT_IN), *entry_points(group=ENTRY_POINT_GROUP).names})


def get_extractor(name: str, settings: Mapping[str, Any] | None = None) -> Extractor:
    """`settings` has keys without a prefix, as in {"features": "oliver"}. Ours also take a `version`."""
    own = dict(settings or {})
    versions = [str(kind.version) for kind in _BUILT_IN if kind.name == name]
    version = own.pop("version") if versions and "version" in own else None
    if version is not None and str(version) not in versions:
        raise InputError(f"{name}.version cannot be {version!r}: it should be {' or '.join(versions)}.")
    return _find(name, version)(**own)


def is_built_in_name(name: str) -> bool:
    return any(kind.name == name for kind in _BUILT_IN)


def is_ours(extractor: Extractor) -> bool:
    """Ours resize a picture before all else, and so can take `LargePixels`. Even a subclass may not."""
    return type(extractor) in _BUILT_IN


def describe(extractor: Extractor, stretch: bool = False) -> dict[str, Any]:
    """All that decides the features of a file, as JSON: what a model records and a cache is keyed by."""
    described = {
        "name": extractor.name,
        "version": extractor.version,
        "settings": dict(extractor.settings),
        "decoding": POLICY | ({"stretch": True} if stretch else {}),
    }
    if isinstance(extractor, NetworkExtractor):
        described["network"] = json.loads(json.dumps(asdict(extractor.network)))
    return described


def restore(description: Mapping[str, Any], given: Extractor | None = None) -> Extractor:
    """Make the extractor that `describe` described, or check a `given` one. It must still give the same features."""
    try:
        name, version, settings = description["name"], description["version"], dict(description["settings"])
        policy_version = description["decoding"]["version"]
        network = Network(**description["network"]) if "network" in description else None
    except (KeyError, TypeError, ValueError):
        raise InputError("The record of the extractor is damaged. Ingest and train again.") from None
    kind = (
        type(given) if given else _find(str(name), version, "Install it, or pass its object as extractor=.")
    )
    _require_version(f"the {name} extractor", version, (given or kind).version)
    _require_version("the decoding policy", policy_version, POLICY["version"])
    extractor = given or kind(**settings)
    if network and isinstance(extractor, NetworkExtractor):
        extractor.network = network
    return extractor


def _require_version(what: str, recorded: object, installed: int) -> None:
    if recorded != installed:
        raise InputError(
            f"The features were made by version {recorded} of {what}, but version {installed} is installed. "
            "Install the release that made them, or ingest and train again."
        )


def _find(name: str, version: object = None, cure: str | None = None) -> type[Extractor]:
    """A name is only ever looked up, never imported: a model file cannot choose code to run."""
    if ours := [kind for kind in _BUILT_IN if kind.name == name]:
        return next((kind for kind in ours if str(kind.version) == str(version)), ours[-1])
    registered = entry_points(group=ENTRY_POINT_GROUP)
    if name not in registered.names:
        raise InputError(
            f"No extractor named {name!r} is installed. {cure or suggestion(name, extractor_names())}"
        )
    entry = registered[name]
    try:
        kind = entry.load()
    except Exception as error:
        raise InputError(f"The extractor {name!r} ({entry.value}) cannot be loaded: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, Extractor) and getattr(kind, "name", None) == name):
        raise InputError(f"{entry.value} must be a subclass of Extractor whose name is {name!r}.")
    return kind
