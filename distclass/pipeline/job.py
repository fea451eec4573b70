"""What every verb is given, and what it holds while it runs: options, a cluster and scratch space."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import cached_property
from typing import Any, TypedDict

from distclass.compute.clusters import ClusterOptions, connect, refuse_unguarded_script
from distclass.compute.plan import Step
from distclass.compute.runner import ClusterRunner
from distclass.errors import quoted, suggestion
from distclass.images.settings import image_sections
from distclass.inputs.tables.source import ReadOptions, read_options
from distclass.messages import quietly, warn
from distclass.model.recipe import SECTIONS
from distclass.options.declared import Reading
from distclass.options.parsing import PathLike, pick
from distclass.options.settings import General, parse_sections
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publishing, temporary_folder


class ClusterKeywords(TypedDict, total=False):
    client: Any
    scheduler: str | None
    scheduler_file: PathLike | None
    workers: int | None
    threads: int | None
    memory_limit: str | int | None
    min_workers: int | None
    timeout: str | float | None
    scratch: PathLike | None


class Options(ClusterKeywords, total=False):
    """The keywords that all verbs take. Each is the option of the same name on the command line."""

    y: Any
    groups: Any
    label: str | None
    id: str | None
    group: str | None
    drop: str | Sequence[str] | None
    label_file: PathLike | None
    format: str | None
    encoding: str | None
    sheet: str | None
    columns: str | Sequence[str] | None
    categorical: str | Sequence[str] | None
    label_pattern: str | None
    extractor: str | None
    settings: Mapping[str, Any] | None
    overwrite: bool
    dry_run: bool
    quiet: bool


class Job(ExitStack):
    """The cluster and the scratch folder are made when first needed, so that bad input fails before either."""

    def __init__(self, output: PathLike, options: Options) -> None:
        super().__init__()
        refuse_unguarded_script()
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no keyword {name!r}. {suggestion(name, Options.__annotations__)}")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        self.output = Location.of(output)
        self.options = options
        self.sections = parse_sections(
            given.get("settings", {}), SECTIONS | image_sections(given.get("extractor"))
        )
        self.reading = _read_options(given)
        self._cluster = ClusterOptions(**{f.name: given.get(f.name) for f in fields(ClusterOptions)})
        self._scratch_parent = Location.of(given["scratch"]) if "scratch" in given else self.output.parent
        self._scratch_folders = 0
        self.dry_run = bool(given.get("dry_run"))
        self.planned: list[Step] = []  # in a dry run: the work that was left out so far

    def __enter__(self) -> "Job":
        self.enter_context(quietly(bool(self.options.get("quiet"))))
        return self

    @property
    def general(self) -> General:
        return self.sections[""]

    @cached_property
    def runner(self) -> ClusterRunner:
        return self.enter_context(connect(self._cluster))

    def warn_of_training_settings(self) -> None:
        """For the verbs that train nothing."""
        given = [
            f"{prefix}.{key}".lstrip(".")
            for prefix in SECTIONS
            for key in self.sections[prefix].model_fields_set
        ]
        if idle := sorted(set(given) - {"chunk_rows"}):
            warn(f"The setting {quoted(idle)} has no effect here. Give it to `train`.")

    def for_steps(self) -> Options:
        """The options that make other verbs run on this job's cluster, with its scratch space."""
        return {"client": self.runner.client, "scratch": self.options.get("scratch")}

    def publishing(self, kind: Output) -> Location:
        """An empty folder, which becomes the output if the job ends well."""
        overwrite = bool(self.options.get("overwrite"))
        if self.dry_run:
            check_target(self.output, kind, overwrite)
            return self.scratch()
        return self.enter_context(publishing(self.output, kind, overwrite))

    def scratch(self) -> Location:
        """A new empty folder, removed at the end."""
        self._scratch_folders += 1
        folder = self._scratch_root / str(self._scratch_folders)
        folder.make_dir()
        return folder

    @cached_property
    def _scratch_root(self) -> Location:
        return self.enter_context(temporary_folder(self._scratch_parent, "scratch"))


def _read_options(given: dict[str, Any]) -> ReadOptions:
    return read_options(**pick(Reading, given))
