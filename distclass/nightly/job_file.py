"""Reads a job file, and finds all that is wrong with it before any work is done."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec.config

from distclass.errors import InputError, suggestion
from distclass.images.settings import IMAGE_SECTIONS
from distclass.inputs.tables.streams import open_text
from distclass.model.recipe import SECTIONS
from distclass.nightly.job_tables import Cluster, Evaluate, Gates, Ingest, Predict, Step, Table, Train
from distclass.options.parsing import PathLike
from distclass.options.settings import General
from distclass.store.location import Location

_STEPS: dict[str, type[Step]] = {"ingest": Ingest, "train": Train, "evaluate": Evaluate, "predict": Predict}
_TABLES: dict[str, type[Table]] = {**_STEPS, "gates": Gates, "cluster": Cluster}
_MOST_CHARACTERS = 2**20
_SETTING_HEADS = {*General.model_fields, *SECTIONS, *IMAGE_SECTIONS} - {""}
_WHICH_CLUSTER = {"client", "scheduler", "scheduler_file"}
_LOCAL_CLUSTER = {"workers", "threads", "memory_limit"}
_SCHEME = re.compile(r"(\w[\w+.-]*)://")


@dataclass(frozen=True)
class JobFile:
    """Every path in it is absolute, or a URL."""

    location: Location
    steps: dict[str, Step]  # those before [predict], in the order in which they run
    predict: Predict | None
    gates: Gates
    cluster: Cluster
    storage: dict[str, Any]

    @property
    def all_steps(self) -> dict[str, Step]:
        return self.steps | ({"predict": self.predict} if self.predict else {})

    def cluster_options(self, given: Mapping[str, Any]) -> Any:
        """[cluster], under the caller's options. A caller who names a cluster replaces the file's."""
        given = {name: value for name, value in given.items() if value is not None}
        replaced = _WHICH_CLUSTER if given.keys() & _LOCAL_CLUSTER else set()
        if given.keys() & _WHICH_CLUSTER:
            replaced = _WHICH_CLUSTER | _LOCAL_CLUSTER
        return self.cluster.given(*replaced) | given

    def resolved(self) -> dict[str, Any]:
        tables = {name: table.given() for name, table in self.all_steps.items()}
        rest = {"gates": self.gates.model_dump(), "cluster": self.cluster.given(), "storage": self.storage}
        return {"file": str(self.location), **tables, **rest}

    @contextmanager
    def storage_configured(self) -> Iterator[None]:
        """File systems made meanwhile have the [storage] options, and carry them to the workers."""
        paths = [getattr(t, key) for t in (*self.all_steps.values(), self.cluster) for key in t.paths]
        schemes = {found[1] for path in paths if (found := _SCHEME.match(path or ""))} - {"file", "local"}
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
        _chain(found)
        tables: dict[str, Any] = {
            name: _table(name, found.get(name, {}), location.parent)
            for name in _TABLES
            if name in found or name not in _STEPS
        }
        if not tables.keys() & _STEPS.keys():
            raise InputError(
                "There is nothing to do. Add a [predict], [ingest], [train] or [evaluate] table."
            )
    steps = {name: tables[name] for name in _STEPS if name in tables}
    predict = steps.pop("predict", None)
    return JobFile(location, steps, predict, tables["gates"], tables["cluster"], found.get("storage", {}))


@contextmanager
def naming(location: Location, table: str | None = None) -> Iterator[None]:
    """Errors of input say in which file, and table, the fault lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}{f', [{table}]' if table else ''}: {error}") from error


def _text(location: Location) -> str:
    with open_text(location) as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"{location!r} has over {_MOST_CHARACTERS:,} characters, the limit. Is it a job file?"
        )
    return text.removesuffix("\x1a")  # with which old Windows tools end a file


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise InputError(f"This is not TOML: {error}. {_syntax_advice(line)}".strip()) from error


def _syntax_advice(line: str) -> str:
    if set(line) & set("“”‘’"):
        return "Use straight quotes."
    if "\xa0" in line:
        return "The line holds a no-break space; use an ordinary one."
    if "\\" in line:
        return "Put text that has backslashes in 'single quotes'."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "Write true and false in lower case."
    return 'Text needs quotes, as in model = "models/density".' if re.search(r"=\s*[^\s\"'\[]", line) else ""


def _plain(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be spelt as options are, and in any letter case."""
    plain: dict[str, Any] = {}
    for key, value in given.items():
        name = key.strip().lower().replace("-", "_")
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
    """A step that names no input takes what an earlier one makes."""
    for name, key, earlier, made in (
        ("train", "data", "ingest", "store"),
        ("evaluate", "data", "ingest", "store"),
        ("predict", "model", "train", "model"),
    ):
        if name in tables and made in tables.get(earlier, {}):
            tables[name].setdefault(key, tables[earlier][made])


def _table(name: str, given: dict[str, Any], folder: Location) -> Table:
    kind = _TABLES[name]
    given = _with_settings_gathered(name, given) if name in _STEPS else given
    for key in given:
        if key not in kind.model_fields:
            raise InputError(f"[{name}] has no key {key!r}. {_advice(key, name)}")
    for key, field in kind.model_fields.items():
        if field.is_required() and key not in given:
            raise InputError(f'[{name}] needs the key {key!r}, as in {key} = "path/to/{key}".')
    table = kind.parse(given, f"[{name}] ")
    paths = {key: _resolved(path, folder) for key in kind.paths if (path := getattr(table, key))}
    if str(given.get("metrics_file")).endswith("/"):  # it marks a folder that may not exist yet
        paths["metrics_file"] = paths["metrics_file"].rstrip("/") + "/"
    return table.model_copy(update=paths)


def _with_settings_gathered(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The keys of --set may stand in a table `settings` or `set`, or among the step's own."""
    own: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for key, value in given.items():
        if key in ("settings", "set"):
            if not isinstance(value, dict):
                raise InputError(f"[{name}] {key} should be a table, as in {key} = {{ svm.C = [1, 10] }}.")
            settings |= _flat(value)
        elif key.partition(".")[0] in _SETTING_HEADS:
            settings |= _flat({key: value})
        else:
            own[key] = value
    return {**own, "settings": settings}


def _flat(given: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in given.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _advice(key: str, table: str) -> str:
    homes = [f"[{name}]" for name, kind in _TABLES.items() if key in kind.model_fields]
    kind = _TABLES[table]
    if issubclass(kind, Step) and key in ("out", "output"):
        return f"Did you mean {kind.output_key!r}?"
    if homes:
        return f"It belongs in {' or '.join(homes)}."
    return suggestion(key, [*kind.model_fields, *(General.model_fields if table in _STEPS else ())])


def _resolved(path: str, folder: Location) -> str:
    if "://" in path:
        return path
    path = os.path.expanduser(path)
    if os.path.isabs(path):
        return os.path.normpath(path)
    return str(Location(folder.fs, os.path.normpath(os.path.join(folder.path, path))))
