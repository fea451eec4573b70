"""Reads a job file, and finds all that is wrong with it before any work is done."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urljoin

import fsspec.config

from distclass.compute.clusters import EXISTING, LOCAL
from distclass.errors import InputError, suggestion
from distclass.images.settings import IMAGE_SECTIONS, NETWORK_KEYS
from distclass.inputs.tables.conversion.streams import read_text
from distclass.members import MEMBERS
from distclass.model.recipe import SECTIONS
from distclass.options import declared
from distclass.options.parsing import (
    Globs,
    Names,
    Option,
    Path,
    PathLike,
    Words,
    converted,
    options_of,
    parse,
    pick,
    warn_unused,
)
from distclass.options.settings import General, flattened
from distclass.store.location import Location

# For each step: the keys that are its function's arguments, of which the last is its output, and its options
_STEPS: dict[str, tuple[tuple[str, ...], type]] = {
    "ingest": (("data", "store"), declared.IngestOptions),
    "train": (("data", "model"), declared.TrainOptions),
    "evaluate": (("data", "report"), declared.EvaluateOptions),
    "validate": (("model", "data", "report"), declared.ValidateOptions),
    "predict": (("model", "data", "output"), declared.Rescoring),
}
_TABLES = _STEPS | {"gates": ((), declared.Gates), "cluster": ((), declared.Cluster)}
_GROUPS, _LABELS = {"group", "group_pattern"}, {"label", "targets"}  # each two ways to say one thing
_MOST_CHARACTERS = 2**20
_SETTING_HEADS = {*General.model_fields, *SECTIONS, *IMAGE_SECTIONS} - {""}
_SCHEME = re.compile(r"(\w[\w+.-]*)://")


@dataclass(frozen=True)
class Step:
    """Holds one of the tables [ingest], [train], [evaluate], [validate] and [predict]."""

    name: str
    given: dict[str, Any]  # its keys, checked, as the keywords of the verb of that name

    @property
    def target(self) -> Location:
        return Location.of(self.given[_STEPS[self.name][0][-1]])

    @property
    def inputs(self) -> dict[str, Location]:
        keys = (*_STEPS[self.name][0][:-1], "test", "label_file")
        return {key: Location.of(self.given[key]) for key in keys if key in self.given}

    @property
    def options(self) -> Any:
        """Give all of its options, with their defaults."""
        group = _STEPS[self.name][1]
        return parse(group, pick(group, self.given))


@dataclass(frozen=True)
class JobFile:
    """Holds a checked job file, in which every path is absolute or a URL."""

    location: Location
    all_steps: dict[str, Step]  # in the order in which they run
    gates: declared.Gates
    own_gates: frozenset[str]  # those that the file gives
    cluster: dict[str, Any]
    storage: dict[str, Any]

    @property
    def steps(self) -> list[Step]:
        """List the steps before [predict]."""
        return [step for name, step in self.all_steps.items() if name != "predict"]

    @property
    def predict(self) -> Step | None:
        return self.all_steps.get("predict")

    def with_model(self, model: Location) -> "JobFile":
        """Give the same job, with another model for [predict]."""
        predict = Step("predict", self.all_steps["predict"].given | {"model": str(model)})
        return replace(self, all_steps=self.all_steps | {"predict": predict})

    def cluster_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Put the caller's options over [cluster]. A caller who names a cluster replaces the file's."""
        given = {name: value for name, value in given.items() if value is not None}
        replaced: tuple[str, ...] = EXISTING if given.keys() & LOCAL else ()
        if given.keys() & EXISTING:
            replaced = EXISTING + LOCAL
        return {name: value for name, value in self.cluster.items() if name not in replaced} | given

    def resolved(self) -> dict[str, Any]:
        """Give the job as a run records it, with the defaults filled in."""
        tables = {
            name: {
                key: option.default for key, option in _keys(name).items() if option.default not in (None, ())
            }
            | step.given
            for name, step in self.all_steps.items()
        }
        return {
            "file": str(self.location),
            **tables,
            "gates": self.gates,
            "cluster": self.cluster,
            "storage": self.storage,
        }

    @contextmanager
    def storage_configured(self) -> Iterator[None]:
        """Give the [storage] options to the file systems made meanwhile, which carry them to the workers."""
        tables = {name: step.given for name, step in self.all_steps.items()} | {"cluster": self.cluster}
        paths = [table[key] for name, table in tables.items() for key in _path_keys(name) if key in table]
        schemes = {found[1] for path in paths if (found := _SCHEME.match(path))} - {"file", "local"}
        own = {key: value for key, value in self.storage.items() if key in fsspec.available_protocols()}
        shared = {key: value for key, value in self.storage.items() if key not in own}
        before = dict(fsspec.config.conf)
        for scheme in (schemes | own.keys() or {"s3"}) if self.storage else ():
            fsspec.config.conf[scheme] = {**before.get(scheme, {}), **shared, **own.get(scheme, {})}
        try:
            yield
        finally:
            fsspec.config.conf.clear()
            fsspec.config.conf.update(before)


def read_job_file(path: PathLike) -> JobFile:
    location = Location.of(path)
    if not location.exists() or location.is_dir():
        raise InputError(f"There is no job file {location!r}.")
    text = _text(location)
    with naming(location):
        found = _by_table(_parsed(text))
        found |= {name: _with_settings_gathered(name, found[name]) for name in _STEPS if name in found}
        _chain(found)
        tables = {name: _table(name, found[name], location.parent) for name in _TABLES if name in found}
        if not tables.keys() & _STEPS.keys():
            raise InputError(
                "There is nothing to do. Add a [predict], [ingest], [train], [evaluate] or [validate] table."
            )
    if "gates" in tables and "predict" not in tables:
        warn_unused(["[gates]"], "without a [predict] table")
    steps = {name: Step(name, tables[name]) for name in _STEPS if name in tables}
    own = tables.get("gates", {})
    gates: Any = parse(declared.Gates, {}) | own
    return JobFile(
        location, steps, gates, frozenset(own), tables.get("cluster", {}), found.get("storage", {})
    )


@contextmanager
def naming(location: Location, table: str | None = None) -> Iterator[None]:
    """Make errors of input say in which file, and table, the fault lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}{f', [{table}]' if table else ''}: {error}") from error


def _text(location: Location) -> str:
    text = next(read_text(location, cure="save it as UTF-8"), "")  # a piece is longer than the limit
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"{location!r} has over {_MOST_CHARACTERS:,} characters, the limit. Is it a job file?"
        )
    return text.removesuffix("\x1a\n")  # with which old Windows tools end a file


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'This is not TOML: {error}. Text needs quotes, as in model = "models/density". Use straight quotes, '
            "single quotes around backslashes, ordinary spaces, and true and false in lower case."
        ) from error


def _plain(given: Mapping[str, Any]) -> dict[str, Any]:
    """Normalise keys, which may be spelt as options are, and in any letter case."""
    plain: dict[str, Any] = {}
    for key, value in given.items():
        name = key.strip().lower().replace("-", "_")
        name = "with_" if name == "with" else name
        if name in plain:
            raise InputError(f"{key!r} is given twice. Remove one.")
        plain[name] = value
    return plain


def _by_table(parsed: dict[str, Any]) -> dict[str, dict[str, Any]]:
    tables = _plain(parsed)
    for name, content in tables.items():
        if isinstance(content, dict) and name not in (*_TABLES, "storage"):
            raise InputError(f"There is no table [{name}]. {suggestion(name, [*_TABLES, 'storage'])}")
        if not isinstance(content, dict):
            raise InputError(f"{name!r} is outside any table. Put keys under a heading such as [predict].")
    return {name: content if name == "storage" else _plain(content) for name, content in tables.items()}


def _chain(tables: dict[str, dict[str, Any]]) -> None:
    """Give [evaluate] what [train] sets and it does not, and a step that names no input what an earlier one makes."""
    if (own := tables.get("evaluate")) and (train := tables.get("train")):
        overruled = {"model", *(_GROUPS if own.keys() & _GROUPS else ())}
        overruled |= _LABELS if own.keys() & _LABELS else set()
        if "targets" in train and own.keys() & _LABELS:
            overruled |= {"classes", "positive", "sensitivity", "specificity"}  # they may name the others
            own |= _dropping_other_targets(train, own)
        keys = {key.lower() for key in own["settings"]}
        idle = tuple(f"{name}." for name in MEMBERS if name not in str(own.get("members", name)).lower())
        settings = {
            key: value
            for key, value in train["settings"].items()
            if key.lower() not in keys and not key.lower().startswith(idle)
        }
        inherited = {key: value for key, value in train.items() if key not in overruled}
        tables["evaluate"] = inherited | own | {"settings": settings | own["settings"]}
    for name, key, earlier, made in (
        ("train", "data", "ingest", "store"),
        ("evaluate", "data", "ingest", "store"),
        ("validate", "model", "train", "model"),
        ("predict", "model", "train", "model"),
    ):
        if name in tables and made in tables.get(earlier, {}):
            tables[name].setdefault(key, tables[earlier][made])


def _dropping_other_targets(train: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Keep the targets of [train] that [evaluate] leaves out from becoming features of a table."""
    both = train | own
    if "data" not in both or "label_file" in both or "images.column" in train["settings"] | own["settings"]:
        return {}
    chosen = converted(Names, own.get("targets", own.get("label")), "[evaluate] targets")
    others = set(converted(Names, train["targets"], "[train] targets")).difference(chosen)
    return {"drop": [*converted(Globs, both.get("drop", ()), "drop"), *sorted(others)]} if others else {}


def _keys(table: str) -> dict[str, Option]:
    """List the options of a table. Where and how the steps run is for [cluster] and the caller to say."""
    elsewhere = options_of(declared.Running) if table in _STEPS else {}
    options = options_of(_TABLES[table][1])
    return {key: option for key, option in options.items() if not option.python_only and key not in elsewhere}


def _path_keys(table: str) -> list[str]:
    return [*_TABLES[table][0], *(key for key, option in _keys(table).items() if option.is_path)]


def _table(name: str, given: dict[str, Any], folder: Location) -> dict[str, Any]:
    arguments, options, paths = _TABLES[name][0], _keys(name), _path_keys(name)
    for key in given:
        if key not in (*arguments, *options):
            raise InputError(f"[{name}] has no key {key!r}. {_advice(key, name)}")
    for key in arguments:
        if key not in given:
            raise InputError(f'[{name}] needs the key {key!r}, as in {key} = "path/to/{key}".')
    table = {}
    for key, value in given.items():
        hint = Path if key in paths else Words if key == "extractor" else options[key].hint
        table[key] = converted(hint, value, f"[{name}] {key.rstrip('_')}")
        if key in paths:
            table[key] = _resolved(table[key].strip(), folder)
    if "extractor" in table:
        table["extractor"] = ",".join(table["extractor"])
    for key, value in table.get("settings", {}).items():
        # A network that is not found beside the job file is taken to be a name on the hub.
        is_network = key.lower() in NETWORK_KEYS and isinstance(value, str) and value
        if is_network and (key.lower() == "onnx.model" or Location.of(_resolved(value, folder)).exists()):
            table["settings"][key] = _resolved(value, folder)
    if str(given.get("metrics_file")).endswith("/"):  # it marks a folder that may not exist yet
        table["metrics_file"] = table["metrics_file"].rstrip("/") + "/"
    return table


def _with_settings_gathered(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Gather the keys of --set, which may stand in a table `settings` or `set`, or among the step's own."""
    own: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for key, value in given.items():
        if key in ("settings", "set"):
            if not isinstance(value, dict):
                raise InputError(f"[{name}] {key} should be a table, as in {key} = {{ svm.C = [1, 10] }}.")
            settings |= flattened(value)
        elif key.partition(".")[0] in _SETTING_HEADS:
            settings |= flattened({key: value})
        else:
            own[key] = value
    return {**own, "settings": settings}


def _advice(key: str, table: str) -> str:
    keys = {name: [*arguments, *_keys(name)] for name, (arguments, _) in _TABLES.items()}
    if table in _STEPS and key in ("out", "output"):
        return f"Did you mean {_STEPS[table][0][-1]!r}?"
    if homes := [f"[{name}]" for name in keys if key in keys[name]]:
        return f"It belongs in {' or '.join(homes)}."
    return suggestion(key, [*keys[table], *(General.model_fields if table in _STEPS else ())])


def _resolved(path: str, folder: Location) -> str:
    if "://" in path:
        return path
    path = os.path.expanduser(path)
    if os.path.isabs(path):
        return os.path.normpath(path)
    if folder.is_web:
        return urljoin(f"{folder.path}/", path)
    return str(Location(folder.fs, os.path.normpath(os.path.join(folder.path, path))))
