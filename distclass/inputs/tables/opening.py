"""Open any table as typed Arrow: where it lies, or converted. Then apply what the options say about its columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import pyarrow as pa

from distclass import messages
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    ReadOptions,
    check_width,
    folded,
    header_names,
    refuse_twin_names,
)
from distclass.inputs.tables.conversion import formats
from distclass.inputs.tables.conversion.blocks import Blocks, Converted, convert
from distclass.inputs.tables.conversion.frames import convert_object
from distclass.inputs.tables.conversion.matrices import Numbers, checked_sparse
from distclass.inputs.tables.conversion.spelling import Spelling
from distclass.inputs.tables.conversion.streams import check_encoding
from distclass.inputs.tables.fragments import Fragment
from distclass.inputs.tables.lakes import Lake, find_lake
from distclass.inputs.tables.missing import Codes, naming_columns
from distclass.inputs.tables.nested import spread
from distclass.inputs.tables.notation import Hints
from distclass.inputs.tables.one_hot import with_one_hot_label
from distclass.inputs.tables.table import Table
from distclass.inputs.tables.where import Condition, parse_where, resolved
from distclass.store.location import Location

_SECONDS_A_BYTE = 1e-8  # to convert text


def named(found: Table | Numbers) -> Table:
    if isinstance(found, Numbers):
        raise InputError(f"{found.name} has no named columns. Give a table, such as a CSV file.")
    return found


def open_table(data: Any, options: ReadOptions, workspace: Workspace | None = None) -> Table | Numbers:
    """Open a Location, a `Lake`, a frame or a sparse matrix. Without a workspace, what is converted stays in memory."""
    check_encoding(options["encoding"])
    if hasattr(data, "tocsr"):
        return Numbers("The sparse matrix", checked_sparse("The sparse matrix", data), "sparse")
    if not isinstance(data, Location | Lake):
        return open_blocks(convert_object(data), "memory", options, workspace)
    lake = data if isinstance(data, Lake) else find_lake(data, parse_where(options["where"]))
    format = formats.format_of(lake.files[0].data, options) if lake.files else "parquet"
    if len(lake.files) > 1:
        messages.note(
            f"{lake.name}: reading {quoted([part.data.name for part in lake.files], most=3)} as one table."
        )
    if format in formats.IN_PLACE:
        fragments = [replace(part, format=format) for part in lake.files]
        schema = fragments[0].schema() if fragments else pa.schema([])
        refuse_twin_names(lake.name, names := header_names(schema.names))
        found = Converted(
            fragments, dict(zip(names, map(cells.without_views, schema.types), strict=True)), first=schema
        )
    elif format in formats.MATRICES and lake.files[0].origin == lake.name:
        return formats.MATRICES[format](lake.files[0].data, options)
    elif workspace is None or len(lake.files) == 1:
        found = reduce(
            Converted.add, map(partial(_convert_part, options, _scratch(workspace), True), lake.files)
        )
    else:
        scratch, seconds = workspace.scratch(), _SECONDS_A_BYTE * sum(part.size for part in lake.files)
        task = partial(_convert_part, options | {"y": None, "groups": None}, scratch.resolved, False)
        results = workspace.map(
            "convert",
            task,
            lake.files,
            "Reading the files",
            seconds=seconds,
            reads=[lake.files[0].data],
            writes=[scratch],
        )
        found = reduce(Converted.add, results)
    return _shaped(_assembled(lake, format, found, options), lake.where, options)


def open_blocks(blocks: Blocks, format: str, options: ReadOptions, workspace: Workspace | None) -> Table:
    found = convert(blocks, options, _scratch(workspace), hold=True)
    return _shaped(
        _assembled(Lake(blocks.name, [], ()), format, found, options), parse_where(options["where"]), options
    )


def _scratch(workspace: Workspace | None) -> Callable[[], Location] | None:
    return None if workspace is None else cache(workspace.scratch)


def _convert_part(
    options: ReadOptions, scratch: Callable[[], Location] | None, hold: bool, part: Fragment
) -> Converted:
    """Convert one file. Each is judged anew: it may have another encoding or separator than the first."""
    if (format := formats.format_of(part.data, options)) not in formats.CONVERTERS:
        raise InputError(
            f"{part.origin} is {format}, unlike the other parts of its table. Keep one kind there."
        )
    blocks = formats.CONVERTERS[format](part.data, options, formats.decimal_mark(options))
    found = convert(blocks, options, scratch, hold)
    return replace(found, fragments=[replace(each, keys=part.keys) for each in found.fragments])


def _assembled(lake: Lake, format: str, found: Converted, options: ReadOptions) -> Table:
    """Make the table. It has the columns of its first part, unless it declares them, and then its partition keys."""
    first, declared = found.first or pa.schema([]), lake.declared
    if format == "json":  # a record has only the keys that it has values for
        declared = dict.fromkeys(found.types, pa.null())
    types = dict(lake.declared) or {name: found.types[name] for name in declared or header_names(first.names)}
    keys = {key: kind for key, kind in lake.keys.items() if lake.declared or key not in types}
    model = options["model_schema"]
    trained = {
        folded(each.name): each.notation for each in (model.features if model else ()) if each.notation
    }
    spelling = Spelling(
        columns=set(types) if found.hints else (),
        traits=found.traits,
        hints=replace(found.hints or Hints(formats.decimal_mark(options)), trained=trained),
        has_model=bool(model),
        compared=[*types, *keys] if format == "json" else () if lake.declared else keys,
    )
    of_pandas = first.pandas_metadata or {}
    index = [name for name in of_pandas.get("index_columns", ()) if isinstance(name, str) and name in types]
    # Parquet keeps a pandas categorical of numbers as plain numbers.
    categorical = {
        each.get("field_name")
        for each in of_pandas.get("columns", ())
        if each.get("pandas_type") == "categorical"
    }
    return Table(
        name=found.fragments[0].origin if len(lake.files) == 1 and not keys else lake.name,
        format="csv" if format in formats.SEPARATORS else format,
        types=types | keys,
        fragments=found.fragments,
        spelling=spelling,
        keys=keys,
        declared=declared,
        categorical=categorical | {name for name, kind in types.items() if pa.types.is_dictionary(kind)},
        row_names=index[0] if len(index) == 1 else None,
        names=list(types | keys),
    )


def _shaped(table: Table, where: Sequence[Condition], options: ReadOptions) -> Table:
    """Apply --missing and --where, spread lists and structs, and make a one-hot label."""
    # Conditions on whole columns come first, so that the lists in other rows may have any length.
    plain = [one for one in where if table.columns.find(one.column)]
    spared = naming_columns(table.names, options, table.row_names)
    table = spread(
        replace(table, codes=Codes(options["missing"]), spared=spared, where=resolved(plain, table.columns)),
        options,
    )
    table = replace(
        table, where=[*table.where, *resolved([one for one in where if one not in plain], table.columns)]
    )
    check_width(table.name, len(table.names))
    refuse_twin_names(table.name, table.names)
    for one in table.where:  # a value of the wrong type is refused before any row is read
        one.holds(table.spelling.typed(pa.nulls(0, table.types.get(one.column, pa.null())), one.column, one))
    return with_one_hot_label(table, options)
