"""Read a table or a matrix as DATA: find its files and their versions, and join what comes from outside it."""

from dataclasses import replace

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.arrays import read_numbers
from distclass.inputs.given_roles import group_pattern, outside_roles
from distclass.inputs.listing import file_versions
from distclass.inputs.reader import Reader
from distclass.inputs.tables.columns import Names, ReadOptions, folded
from distclass.inputs.tables.conversion.matrices import Numbers
from distclass.inputs.tables.idle import warn_of_idle_options
from distclass.inputs.tables.label_sheet import LabelSheet, open_sheet
from distclass.inputs.tables.lakes import Lake, find_lake
from distclass.inputs.tables.reading import read_table
from distclass.inputs.tables.table import Table
from distclass.inputs.tables.where import parse_where
from distclass.messages import note
from distclass.options.parsing import given_as, warn_unused
from distclass.options.suiting import check_suited
from distclass.store.arrays import in_chunks
from distclass.store.location import Location

_FILES_A_TASK, _SECONDS_A_FILE = 256, 1e-4  # whose versions are looked up


def find_files(workspace: Workspace, data: Location, options: ReadOptions) -> Lake:
    """List a table's files. If the workers do not see them, tasks on them run in this process from now on."""
    lake = find_lake(data, parse_where(options["where"]))
    if lake.files and not workspace.sees(lake.files[0].data):
        note(f"The workers cannot see {data}, so the client reads it for them.")
    return lake


def versions_of(workspace: Workspace, lake: Lake) -> list[str]:
    """Make digests of its files. One that is added to a folder later is not among them, and does no harm."""
    found = [part.data for part in lake.files]
    runs = in_chunks(found, _FILES_A_TASK)
    seconds = len(found) * _SECONDS_A_FILE
    versions = (
        map(file_versions, runs)
        if len(runs) == 1
        else workspace.map("versions", file_versions, runs, seconds=seconds, reads=found[:1])
    )
    return [str(lake.declared), *versions]


def read_tabular(workspace: Workspace, opened: Table | Numbers, options: ReadOptions, name: str) -> Reader:
    """Make the reader of a table or a matrix, with the labels and groups that come from outside it."""
    own, sheet, pattern = options, None, group_pattern(options)
    is_table = isinstance(opened, Table)
    names = opened.keepable if isinstance(opened, Table) else Names(name, ())
    if not is_table and opened.format != "memory":
        check_suited("matrix", options, name, ["extractor", "with_"])
    if options["label_file"]:
        # A copy of the sheet's label or group in the table must not become a feature.
        label, group = names.first([options["label"]]), names.first([options["group"]])
        table = open_sheet(options, opened.format)
        sheet_group = table.columns.first([options["group"]]) if group else options["group"]
        sheet = LabelSheet(table, options | {"group": sheet_group}, (), names)
        own = options | {"label": label, "group": group, "label_pattern": None, "keep": sheet.left}
        own["targets"] = list(names.one_each(options["targets"]).values())
        if isinstance(opened, Numbers) and not (options["columns"] or "id" in opened.vectors):
            own["id"] = None  # the sheet's ids are row numbers
        if group and folded(used := sheet.roles.columns.get("group", group)) != folded(group):
            warn_unused([given_as("group", group)], f"on {name}: the groups are {used!r} of {table.name}")
    warn_of_idle_options(own, opened, sheet.table if sheet else None)
    reader = (
        read_table(opened, own, name, workspace)
        if isinstance(opened, Table)
        else read_numbers(workspace, opened, own, name)
    )
    if reader.schema.id is None:
        if (sheet and is_table) or (pattern and options["group_pattern"]):
            option = "--label-file" if sheet else "--group-pattern"
            raise InputError(f"{option} needs --id, to name the column of {name} that it reads.")
        pattern = None
    reader = reader.beside(*outside_roles(workspace, reader, options, sheet, pattern))
    is_seen = not reader.places or workspace.sees(reader.places[0])
    return reader if is_seen else replace(reader, places=None)
