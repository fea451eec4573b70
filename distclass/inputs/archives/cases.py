"""Says which case each picture of an archive belongs to: by its path, a column, a DICOM tag or its series."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.archives.archive import CASE, Archive, groups_of_paths
from distclass.inputs.archives.headers import dicom_keyword, unknown_name, with_blank_headers
from distclass.inputs.tables.cells import tidy
from distclass.inputs.tables.columns import USUAL_KEYS, ReadOptions, folded
from distclass.inputs.tables.keys import names_identity
from distclass.inputs.tables.role_types import no_match
from distclass.inputs.tables.table import Table
from distclass.messages import warn
from distclass.store.columns import with_columns
from distclass.store.schema import key_column

_SERIES = "series"
_FILE = "path of the first picture"  # a key, since it may name the patient where the id of a case does not


@dataclass(frozen=True)
class CaseRule:
    source: Literal["pattern", "table", "sheet", "tag", "series"]  # the second and third have a column
    name: str

    @classmethod
    def of(
        cls, options: ReadOptions, data: str, table: Table | None, sheet: Table | None
    ) -> "CaseRule | None":
        """Take the rule from the options, or else from the model. A sheet's key names cases, and does not make them."""
        model, name, pattern = options["model_schema"], options["case"], options["case_pattern"]
        if name and pattern:
            raise InputError("--case and --case-pattern both give the cases. Leave one out.")
        if model and not (name or pattern):
            name, pattern = model.case, model.case_pattern
        elif model and not model.slices:
            raise InputError(
                f"{'--case' if name else '--case-pattern'} pools pictures, and the model was trained on single ones. "
                "Train with it too, or give a verdict for each --group with --per-group."
            )
        if not name:
            return cls("pattern", pattern) if pattern else None
        tag = _SERIES if folded(name) == _SERIES else dicom_keyword(name)
        column = sheet and sheet.keepable.find(name)
        if sheet and column and not (tag and column == sheet_key(sheet, options, name)):
            return cls("sheet", column)
        if column := table and table.keepable.find(name):
            return cls("table", column)
        if tag:
            return cls("series" if tag == _SERIES else "tag", tag)
        if options["case"]:
            raise unknown_name("--case", name, data)
        raise InputError(
            f"The model was trained with --case {name!r}, a column that {data!r} lacks. "
            "Give a sheet that has it with --label-file, or say what a case is with --case-pattern or --case."
        )

    @property
    def tag(self) -> str | None:
        return self.name if self.source == "tag" else None

    @property
    def column(self) -> str | None:
        return self.name if self.source in ("table", "sheet") else None

    @property
    def option(self) -> str:
        return "--case-pattern" if self.source == "pattern" else "--case"

    def values(self, files: pa.Table) -> pa.Array:
        if self.source == "pattern":
            return groups_of_paths(self.name, files["path"])
        column = CASE if self.column else self.source
        return tidy(files[column].combine_chunks(), ("",))


def sheet_key(sheet: Table, options: ReadOptions, case: str | None) -> str:
    """Find the column on which a sheet is joined. Where no name tells, it is the first."""
    trained = getattr(options["model_schema"], "id", None)
    tag = "SeriesInstanceUID" if case and folded(case) == _SERIES else None
    named = [
        name
        for name in sheet.names
        if names_identity(name) and folded(name) != folded(options["group"] or "")
    ]
    return (
        options["id"]
        or sheet.columns.first([trained, "id", *USUAL_KEYS, case, tag, *named])
        or sheet.names[0]
    )


def has_slices(workspace: Workspace, archive: Archive) -> bool:
    """Tell whether any file is a slice of a series."""
    return archive.has("is_slice") and any(
        archive.each(workspace, "survey", lambda _, files: pc.any(files["is_slice"]).as_py())
    )


def with_cases(
    workspace: Workspace, archive: Archive, rule: CaseRule | None, options: ReadOptions
) -> Archive:
    """Add the column `CASE`. A file that the rule gives no value is a case of its own, or of its series."""
    if rule:
        found = archive.each(workspace, "cases", partial(_without_value, rule))
        lacking, examples = sum(count for count, _ in found), [name for _, names in found for name in names]
        is_given = options["case"] or options["case_pattern"]
        if is_given and lacking == len(archive) > 0:
            if rule.source == "pattern":
                raise no_match(rule.option, rule.name, f"the paths in {archive.name}", examples[0])
            raise InputError(f"No image of {archive.name!r} has a value for --case {rule.name!r}.")
        if lacking:
            warn(
                f"{lacking:,} of the {len(archive):,} images get no value from {rule.option} {rule.name!r}, "
                f"so each is a case of its own, or of its series: {quoted(examples, most=3)}."
            )
        is_pattern = rule.source == "pattern"
        archive = archive.with_schema(
            case=None if is_pattern else rule.name, case_pattern=rule.name if is_pattern else None
        )
    if options["finds_keys"] or _FILE in getattr(options["model_schema"], "keys", ()):
        archive = archive.with_schema(keys=archive.schema.keys | {_FILE: "path"})
    return archive.rewritten(workspace, "cases", partial(_with_values, rule, _FILE in archive.schema.keys))


def _without_value(rule: CaseRule, _number: int, files: pa.Table) -> tuple[int, list[str]]:
    """Count the files without a value, and name a few. A whole volume needs no series."""
    files = with_blank_headers(files)
    is_lacking = rule.values(files).is_null()
    if rule.source == "series":
        is_lacking = pc.and_(is_lacking, files["slices"].is_null())
    ids = files["id"].filter(is_lacking)
    return len(ids), ids[:3].to_pylist()


def _with_values(rule: CaseRule | None, has_key: bool, _number: int, files: pa.Table) -> pa.Table:
    files = with_blank_headers(files)
    values = [rule.values(files)] if rule else []
    series = pc.if_else(files["is_slice"], files["series"], None)
    key = {key_column(_FILE): files["id"]} if has_key else {}
    return with_columns(files, {CASE: pc.coalesce(*values, series, files["id"]), **key})
