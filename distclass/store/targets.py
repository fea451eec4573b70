"""Several targets in one table or one result. A lone label is the case of one target, named ""."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from distclass.store.formats import Json
from distclass.store.predictions import own_columns


def column_of(target: str, name: str) -> str:
    return f"{target}.{name}" if target else name


def split_column(column: str, targets: Collection[str]) -> tuple[str, str]:
    """Give a column's target, which is "" if all share it, and the name that a single model gives it."""
    target = max((name for name in targets if name and column.startswith(f"{name}.")), key=len, default="")
    return target, column.removeprefix(column_of(target, ""))


def targets_in(schema: pa.Schema) -> list[str]:
    """List the targets of predictions."""
    own = own_columns(schema)
    found = [] if "label" in own else [name.removesuffix(".label") for name in own if name.endswith(".label")]
    return [name for name in found if column_of(name, "confidence") in own] or [""]


def of_target(table: pa.Table, target: str, targets: Collection[str]) -> pa.Table:
    """Give predictions as the model of one target alone would. Its own column hides a shared one of that name."""
    if not target:
        return table
    columns: dict[str, pa.ChunkedArray] = {}
    for column in table.column_names:
        owner, name = split_column(column, targets)
        if owner in ("", target):
            columns.setdefault(name, table[column])
    return pa.table(columns)


def by_target(shared: Json, own: Mapping[str, Json]) -> Json:
    """Shape a verb's result. Each of several targets gets all that a single label would, under `targets`."""
    if "" in own or not own:
        return shared | own.get("", {})
    return shared | {"targets": {name: shared | each for name, each in own.items()}}
