"""Join a label sheet (--label-file), which gives images or rows their label and group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.reader import Block
from distclass.inputs.tables import cells
from distclass.inputs.tables.clinical import choose_with
from distclass.inputs.tables.columns import USUAL_KEYS, Names, ReadOptions, folded, shortened
from distclass.inputs.tables.joining import Folder, Matches, keys_of, match, renaming, texts_of
from distclass.inputs.tables.keys import key_columns
from distclass.inputs.tables.opening import named, open_table
from distclass.inputs.tables.reading import read_columns
from distclass.inputs.tables.role_types import no_match
from distclass.inputs.tables.roles import Roles, find_keys, find_roles
from distclass.inputs.tables.table import Table
from distclass.inputs.tables.where import no_row_meets, parse_where, resolved
from distclass.messages import about, warn
from distclass.store.columns import distinct_values
from distclass.store.location import Location
from distclass.store.schema import COLUMNS_VIEW, KeyKind, Schema, class_position, for_target, positive_names


def open_sheet(options: ReadOptions, beside: str | None = None) -> Table:
    """Open the sheet. `beside` is the format of a table that it goes with, to which some options then belong."""
    own = options | {"where": (), "drop": ()}
    if beside:
        own |= {"format": None, "columns": (), "sheet": None if beside == "excel" else options["sheet"]}
    return named(open_table(Location.of(options["label_file"] or ""), own))


class LabelSheet:
    """A sheet in memory. It is read at once, so that its faults show before the data is read."""

    def __init__(
        self,
        table: Table,
        options: ReadOptions,
        features: Sequence[str],
        own: Names | None,
        needs_label: bool = True,
    ) -> None:
        """Read the roles, the `features` of --with, and the columns of --keep that are not among the data's `own`."""
        keep = [
            name
            for name in options["keep"]
            if own is None or (table.keepable.find(name) and not own.find(name))
        ]
        self.table, self.left = table, [name for name in options["keep"] if name not in keep]
        self.roles = roles = _sheet_roles(table, options | {"keep": keep}, needs_label and not features)
        encoding = choose_with(table, roles, features, options)
        model = options["model_schema"]
        key = roles.columns["id"]
        self._is_pattern_given = bool(options["id_pattern"])
        self._pattern = options["id_pattern"] or (
            model.id_pattern if model and folded(model.id or key) == folded(key) else None
        )
        roles = find_keys(table, roles, options, encoding.features)
        reader = read_columns(table, options | {"unique_ids": False}, roles, encoding, table.name)
        self._schema, self._rows = reader.schema, reader.whole()
        self.keys = texts_of(self._rows.columns["id"])
        self._options = options

    def join(
        self, ids: pa.Array, schema: Schema, folder: Folder = None
    ) -> tuple[Schema, Block, list[list[int]]]:
        """Find what the sheet says of each id, which is null where it says nothing, and add that to the data's schema.

        The block's features are those of --with. Also give each id's rows. `folder` is where ids that are paths start.
        """
        names, own, rows = texts_of(ids), self._schema, self._rows
        found = match(names, self.keys, folder, self._pattern)
        self._report(found, names, folder)

        def settled(values: pa.Array, what: str | None = None, target: str = "") -> pa.Array:
            with about(target):
                return self._settled(values, what, names, found.rows, target)

        columns: dict[str, pa.Array] = {}
        for role in filter(rows.columns.__contains__, ("group", "case")):
            columns[role] = self._agreed(rows.columns[role], role, names, found.rows)
        for target, column in own.label_columns.items() if self.roles.labels else ():
            columns[column] = settled(rows.columns[column], target=target)
        X = np.empty((len(names), len(own.features)), np.float32)
        for at, feature in enumerate(own.features):
            values = self._agreed(pa.array(rows.X[:, at], from_pandas=True), feature.name, names, found.rows)
            X[:, at] = values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        # An id has the keys of its first row. A row that several ids share is an identity itself.
        first = pa.array([each[0] if each else None for each in found.rows], pa.int64())
        is_shared = len(first.unique().drop_null()) < len(first.drop_null())
        shared: dict[str, KeyKind] = {self.roles.columns["id"]: "identity"} if is_shared else {}
        keys = rows.columns | key_columns(shared, dict.fromkeys(shared, pa.array(self.keys, pa.string())))
        columns |= {name: values.take(first) for name, values in keys.items() if name.startswith("key_")}
        added = tuple(replace(each, view=COLUMNS_VIEW) for each in own.features)
        schema = replace(
            schema,
            features=schema.features + added,
            id_pattern=self._pattern,
            keys=schema.keys | own.keys | shared,
        )
        if self.roles.labels:
            schema = replace(schema, label=own.label, label_pattern=own.label_pattern, order=own.order)
            schema = replace(schema, targets=own.targets, orders=own.orders)
        if "group" in columns:
            schema = replace(schema, group=own.group, group_pattern=None)
        return (
            schema,
            Block(X, columns, {name: settled(values, name) for name, values in rows.kept.items()}),
            found.rows,
        )

    def meeting(self, where: Sequence[str], ids: pa.Array, rows: list[list[int]]) -> np.ndarray:
        """Mark the ids whose rows meet --where, for data that has no columns of its own."""
        conditions, chosen = resolved(parse_where(where), self.table.keepable), np.ones(len(rows), bool)
        for one in conditions:
            values = cells.joined([batch.get(one.column, one) for batch in self.table.scan([one.column])])
            chosen &= one.holds(self._agreed(values, one.column, texts_of(ids), rows))
        if not chosen.any():
            warn(no_row_meets(conditions, self.table.name))
        return chosen

    def _agreed(self, values: pa.Array, what: str, names: list[str], matches: list[list[int]]) -> pa.Array:
        """Take one value for each name. The rows that mean it must agree, though some may be blank."""
        found = _distinct(values, matches)
        for name, rows in zip(names, found, strict=True):
            if len(rows) > 1:
                (one, row), (another, other), *_ = rows.items()
                for each in self._schema.features:
                    if each.name == what and each.categories:
                        one, another = each.categories[int(one)], each.categories[int(another)]
                raise InputError(
                    f"{self.table.name} gives {shortened(name, 200)} the {what} {one!r} "
                    f"in row {row + 1} and {another!r} in row {other + 1}. Give both rows the one value to use."
                )
        return values.take(pa.array([_only(rows) for rows in found], pa.int64()))

    def _settled(
        self, values: pa.Array, what: str | None, names: list[str], matches: list[list[int]], target: str
    ) -> pa.Array:
        """Take one value for each name from the kept column `what`, or else from the labels of a `target`.

        Of labels that differ, the highest wins. Kept cells that differ give none: to take those of the winning
        row would make the subgroups depend on the label.
        """
        found = _distinct(values, matches)
        rankings = [] if what else rankings_of(self._options, self._schema, target, distinct_values(values))
        chosen = [_only(rows) if what or len(rows) < 2 else highest(rows, rankings) for rows in found]
        if lost := [
            name for name, rows, row in zip(names, found, chosen, strict=True) if rows and row is None
        ]:
            problem = f"values of {what!r}" if what else "labels"
            cure = "" if what else " To choose, train with this sheet and with --classes or --positive."
            warn(
                f"{len(lost):,} of {len(names):,} ids have different {problem} in {self.table.name}, "
                f"and so get none: {quoted(lost, most=3)}.{cure}"
            )
        return values.take(pa.array(chosen, pa.int64()))

    def _report(self, found: Matches, ids: list[str], folder: Folder) -> None:
        """Warn of what is left unmatched, and refuse a sheet that matches nothing."""
        sheet, keys, used = self.table.name, self.keys, {row for rows in found.rows for row in rows}
        causes = [
            f"{keys[row]!r} is about the folder {other!r}, which is not the data's."
            for row, other in found.elsewhere.items()
        ]
        causes += [
            f"{keys[row]!r} could mean {quoted([ids[at] for at in some], most=2)}."
            for row, some in found.ambiguous.items()
        ]
        if ids and not used:
            wanted = list(filter(None, keys_of(ids, self._pattern)))
            if self._is_pattern_given and not wanted:
                raise no_match("--id-pattern", str(self._pattern), "the data's ids", ids[0])
            side = f"what {self._pattern} finds in the data's ids" if self._pattern else "the data's ids"
            causes.append(
                "Name its column of ids with --id, or the part of a path that it holds with --id-pattern."
            )
            raise InputError(
                f"Nothing in column {self.roles.columns['id']!r} of {sheet} "
                f"({quoted(list(filter(None, keys))[:1]) or 'no rows'}) "
                f"matches {side} ({quoted(wanted[:1])}). {causes[0]}"
            )
        if unmatched := [id for id, rows in zip(ids, found.rows, strict=True) if not rows]:
            lost = "have no label" if self.roles.labels else "lack its columns"
            warn(
                f"{len(unmatched):,} of {len(ids):,} ids match no row of {sheet}, and so {lost}: "
                f"{quoted(unmatched, most=3)}."
            )
        if unused := [key for row, key in enumerate(keys) if row not in used]:
            counted = f"{len(unused):,} of {len(keys):,} rows of {sheet} match nothing in the data"
            warn(" ".join([f"{counted}: {quoted(unused, most=3)}.", *causes[:1]]))
        if found.renamed and folder is not None:
            warn(renaming(sheet, found.renamed.values(), folder))


def rankings_of(
    options: ReadOptions, schema: Schema, target: str = "", labels: Sequence[Any] = ()
) -> list[Sequence[Any]]:
    """List the known orders of a target's classes, the most binding first. Each positive class is one of its own.

    The data's `labels` tell whether --classes is about this target, and whether a comma parts --positive.
    """
    model, given = options["model_schema"], options["positive"]
    positive = positive_names(given, labels) if given else []
    is_ordered = not (target and labels) or all(
        class_position(name, labels) >= 0 for name in options["classes"]
    )
    trained = model.of_target(Names("the model", model.targets).first([target]) or "") if model else None
    return [
        *(trained.rankings.get("", ()) if trained else ()),
        options["classes"] if is_ordered else (),
        (trained or schema.of_target(target)).order,
        given if len(given) == 1 else (),
        *([name] for name in sorted(for_target(positive, target) or positive, reverse=True)),
    ]


def highest(rows: dict[Any, int], rankings: Sequence[Sequence[Any]]) -> int | None:
    """Choose the row of the highest label, by the first ranking that has them all, or has one of them on top."""
    labels = list(rows)
    for ranking in filter(None, rankings):
        places = [class_position(name, labels) for name in ranking]
        ranked = [labels[place] for place in places if place >= 0]
        if places[-1] >= 0 or set(ranked) == rows.keys():
            return rows[ranked[-1]]
    return None


def _distinct(values: pa.Array, matches: list[list[int]]) -> list[dict[Any, int]]:
    """Map the values that each id's rows hold to a row that has them. Blanks are left out."""
    is_blank = values.is_null(nan_is_null=True).to_pylist()
    listed = values.to_pylist()
    if pa.types.is_nested(values.type):  # lists and structs have no hash
        listed = list(map(str, listed))
    return [{listed[row]: row for row in rows if not is_blank[row]} for rows in matches]


def _only(rows: dict[Any, int]) -> int | None:
    return min(rows.values()) if len(rows) == 1 else None


def _sheet_roles(table: Table, options: ReadOptions, needs_label: bool) -> Roles:
    model = options["model_schema"] and replace(options["model_schema"], features=(), named=False)
    roles = find_roles(table, options | {"categorical": (), "model_schema": model})
    usual = next((name for name in table.names if name.casefold() in USUAL_KEYS), None)
    key = roles.columns.get("id") or usual or roles.row_names
    if key is None or (needs_label and not roles.labels):
        if key and model and model.targets:
            raise InputError(
                f"{table.name} has none of the model's targets: {quoted(model.targets, most=12)}."
            )
        several = " If each class has its own, name them all: A,B,C. Several findings are --targets."
        option, cure = ("--id", "") if key is None else ("--label", several)
        raise InputError(
            f"Say with {option} which column of {table.name} to use: {quoted(table.names, most=12)}.{cure}"
        )
    return replace(roles, columns={**roles.columns, "id": key}, row_names=None, ids_required=False)
