"""The views that `--extractor` asks for, or that a model has recorded."""

import site
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any

import cloudpickle

from distclass.errors import InputError
from distclass.images.children import ImageView
from distclass.images.extractors import (
    DEFAULT_EXTRACTOR,
    Extractor,
    describe,
    get_extractor,
    is_built_in_name,
    is_ours,
    restore,
)
from distclass.images.extractors.network import Fits, NetworkExtractor
from distclass.images.pooling import POOLED_TYPE
from distclass.images.settings import IMAGE_SECTIONS, is_stretched
from distclass.options.settings import Settings, given_keys, listed
from distclass.store.location import Location
from distclass.store.networks import write_network
from distclass.store.schema import COLUMNS_VIEW, Description, Feature, Schema, described_views


@dataclass(frozen=True)
class Measuring:
    """What measures the images of a job."""

    schema: Schema  # the features, the extractor's description, and the folder of any networks
    views: tuple[ImageView, ...]


def chosen_extractors(asked: Any, settings: Settings) -> list[Extractor]:
    """Make the extractors that the options ask for. No network is fetched yet."""
    given = listed(asked or DEFAULT_EXTRACTOR)
    found = [
        get_extractor(each, _own(each, settings)) if isinstance(each, str) else _checked(each)
        for each in given
    ]
    names = [extractor.name for extractor in found]
    if twice := [name for name in names if [*names, COLUMNS_VIEW].count(name) > 1]:
        raise InputError(
            f"--extractor gives a second view the name {twice[0]!r}. Each needs a name of its own."
        )
    _refuse_other_keys(names, settings)
    return found


def new_measuring(
    asked: Any, settings: Settings, scratch: Callable[[], Location], fits: Fits | None = None
) -> Measuring:
    """Fetch the networks into scratch. Each also looks at the regions that the other extractors find."""
    extractors = chosen_extractors(asked, settings)
    networks = [each for each in extractors if isinstance(each, NetworkExtractor)]
    folder = scratch() if networks else None
    # Only an ONNX file is run here. It comes last, so that one check counts all networks.
    ordered = sorted(networks, key=lambda each: each.name == "onnx")

    def all_fit(title: str, running: int, memory: int) -> None:
        if fits:
            fits(title, running, memory + sum(each.network.memory for each in ordered[:-1]))

    for extractor in ordered:
        content = extractor.fetch(all_fit if extractor is ordered[-1] else None)
        write_network(folder, extractor.network.digest, content)  # type: ignore[arg-type]
    stretch = bool(settings["images"].stretch)
    views = {each.name: describe(each, stretch) for each in extractors}
    views |= {
        f"{network.name}_{region}": views[network.name]
        | {"region": {"name": region, "of": views[finder.name]}}
        for network in networks
        for finder in filter(is_ours, extractors)
        for region in finder._regions
    }
    name = ",".join(each.name for each in extractors)
    description = views[name] if len(extractors) == 1 else {"name": name, "views": views}
    return _measuring(
        description, folder, {each.name: each for each in listed(asked or ()) if not isinstance(each, str)}
    )


def recorded_measuring(model: Schema, asked: Any, settings: Settings) -> Measuring:
    """Measure as a model's training images were. The options may only repeat that, and give objects again."""
    assert model.extractor is not None
    recorded = {each["name"]: each for each in described_views(model.extractor).values()}
    given = [each if isinstance(each, str) else _checked(each) for each in listed(asked or ())]
    objects = {each.name: each for each in given if not isinstance(each, str)}
    names = [each if isinstance(each, str) else each.name for each in given]
    if not {*recorded, *model.set_aside}.issuperset(names):  # the latter has the views that --lean left out
        raise InputError(
            f"--extractor {','.join(names)!r} is not the model's, which is {model.extractor['name']!r}. Leave it out."
        )
    _refuse_other_keys(list(recorded), settings, model.set_aside)
    if settings["images"].stretch not in (None, stretch := is_stretched(model.extractor)):
        raise InputError(f"images.stretch is {not stretch}, and the model's is {stretch}. Leave it out.")
    for name, description in recorded.items():
        used = restore(description, objects.get(name))
        if name not in objects:
            version = {"version": used.version} if is_ours(used) else {}
            used = get_extractor(name, version | used.settings | _own(name, settings))
        # Not every default is recorded.
        defaults = used.settings_type().model_dump() if is_ours(used) else {}
        known = defaults | description["settings"] | {"version": description["version"]}
        for key, value in (defaults | used.settings | {"version": used.version}).items():
            if value != known.get(key):
                advice = "Give the object as it was in training." if name in objects else "Leave it out."
                raise InputError(
                    f"{name}.{key} is {value!r}, and the model's is {known.get(key)!r}. {advice}"
                )
    return _measuring(model.extractor, model.networks, objects)


def pooled(measuring: Measuring) -> Measuring:
    """Give each view two features for each that it has: the mean, and the maximum."""
    features = []
    for view, own in groupby(measuring.schema.features, lambda each: each.view):
        prefix = f"{view}." if view else ""
        for how, each in product(("mean", "max"), own):
            features.append(Feature(f"{prefix}{how}.{each.name.removeprefix(prefix)}", view=view))
    views = (replace(each, width=2 * each.width, dtype=POOLED_TYPE, warns=True) for each in measuring.views)
    return Measuring(replace(measuring.schema, features=tuple(features)), tuple(views))


def _measuring(
    description: Description, networks: Location | None, objects: dict[str, Extractor]
) -> Measuring:
    described, views, features = described_views(description), [], list[Feature]()
    for name, own in described.items():
        extractor = restore(own, objects.get(own["name"]))
        finder = restore(own["region"]["of"]) if "region" in own else extractor
        names = extractor.feature_names
        features += [
            Feature(f"{name}.{each}", view=name) if "views" in description else Feature(each)
            for each in names
        ]
        views.append(
            ImageView(
                name,
                own,
                width=len(names),
                dtype=extractor.dtype,
                warns=finder._warns,
                has_mask=type(extractor).mask is not Extractor.mask,
                pickled=_pickled(extractor) if name in objects and not is_ours(extractor) else None,
            )
        )
    return Measuring(Schema(tuple(features), extractor=description, networks=networks), tuple(views))


def _own(name: str, settings: Settings) -> dict[str, Any]:
    return settings[name].model_dump(exclude_unset=True) if name in settings else {}


def _refuse_other_keys(names: Sequence[str], settings: Settings, left_out: Iterable[str] = ()) -> None:
    for key in given_keys(settings, *IMAGE_SECTIONS.keys() - {"images", *names, *left_out}):
        other = key.partition(".")[0]
        raise InputError(
            f"{key} is a setting of the {other} extractor, and {','.join(names)!r} is in use. "
            f"Leave it out, or train with --extractor {other}."
        )


def _checked(given: Any) -> Extractor:
    if not isinstance(given, Extractor):
        raise InputError(
            f"extractor= takes names and objects of a subclass of Extractor, and {given!r} is neither."
        )
    if not (
        isinstance(getattr(given, "name", None), str) and isinstance(getattr(given, "version", None), int)
    ):
        raise InputError(f"{type(given).__name__} needs a `name` (text) and a `version` (a whole number).")
    if not hasattr(given, "settings"):
        raise InputError(
            f"{type(given).__name__}.__init__ must call super().__init__(**settings). "
            "Make all that changes its values a setting, so that a model records it."
        )
    if is_built_in_name(given.name) and not is_ours(given):
        raise InputError(
            f"{type(given).__name__} needs another `name`: a model would take {given.name!r} for ours."
        )
    return given


def _pickled(extractor: Extractor) -> bytes:
    """A class from a script or a module beside it travels whole, since no worker could import it."""
    names = {kind.__module__ for kind in type(extractor).__mro__ if issubclass(kind, Extractor)}
    modules = [
        sys.modules[name] for name in names if name in sys.modules and not name.startswith("distclass.")
    ]
    own = [
        each
        for each in modules
        if not getattr(each, "__file__", "").startswith(tuple(site.getsitepackages()))
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(extractor))
    except Exception as error:
        raise InputError(
            f"The {extractor.name} extractor cannot be sent to the workers ({error}). "
            "Make what cannot be pickled on first use, in `compute`."
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
