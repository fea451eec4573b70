"""Find a table's label, id and group, gather them while it streams by, and check the ids."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    ROLES,
    ROW_NAMES,
    Batch,
    Columns,
    Names,
    ReadOptions,
    Request,
    Role,
    shortened,
)
from distclass.inputs.tables.keys import find_keys, key_columns, key_sources, no_keys
from distclass.inputs.tables.role_types import (
    as_type,
    compiled_pattern,
    labels_by_pattern,
    order_of,
    own_type,
    role_piece,
    typed_role,
    whole_type,
)
from distclass.store.schema import KeyKind, Schema


def _are_ids(values: pa.Array) -> bool:
    if values.null_count:
        return False
    if values.type == pa.int64():  # sorting takes a fraction of a hash table's memory
        return bool(np.diff(np.sort(values.to_numpy())).all())
    return len(pc.unique(values)) == len(values)


def check_ids(ids: pa.Array, where: str, unique: bool = True) -> None:
    if (row := cells.first_true(ids.is_null())) is not None:
        raise missing_id(where, row)
    if unique and not _are_ids(ids):
        counts = pc.value_counts(ids)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0]
        raise repeated_id(where, repeated, *pc.indices_nonzero(pc.equal(ids, repeated))[:2].to_pylist())


def missing_id(where: str, row: int) -> InputError:
    return InputError(f"{where}: row {row + 1} has no id. Fill it in, or name another column with --id.")


def repeated_id(where: str, repeated: Any, first: int, second: int) -> InputError:
    return InputError(
        f"{where}: the id {shortened(repeated)} is in rows {first + 1} and {second + 1}. "
        "Ids must be unique; if the column names a patient or the like, give it as --group."
    )


class Repeats:
    """Gathers a long column of few values, such as the labels, in about a byte a row."""

    def __init__(self) -> None:
        self.distinct: list[pa.Array] = []  # of each piece, null among them
        self._codes: list[np.ndarray] = []

    def append(self, piece: pa.Array) -> None:
        values = cells.decoded(piece)
        try:
            encoded = values.dictionary_encode(null_encoding="encode")
            values, codes = encoded.dictionary, encoded.indices.to_numpy()
        except pa.ArrowException:  # a type without a hash, or the type of nothing but nulls
            codes = np.arange(len(values))
        self.distinct.append(values)
        self._codes.append(codes.astype(np.min_scalar_type(len(values))))

    def expand(self, values: pa.Array) -> pa.Array:
        """Return the whole column, given one value for each of `distinct`, joined."""
        encoded = values.dictionary_encode(null_encoding="encode")
        final = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        starts = np.cumsum([0, *map(len, self.distinct)])
        pieces = (final[start:][codes] for start, codes in zip(starts, self._codes, strict=False))
        return encoded.dictionary.take(np.concatenate([final[:0], *pieces]))


@dataclass(frozen=True)
class Roles:
    columns: dict[Role, str]
    pattern: str | None = None
    pattern_required: bool = False
    row_names: str | None = None  # no feature; the id, if there is no other and they are unique
    kept: Sequence[str] = ()
    unique_ids: bool = True
    keys: dict[str, KeyKind] = field(default_factory=dict)

    def with_keys(self, source: Columns, options: ReadOptions, features: Collection[str]) -> "Roles":
        """Add the keys. Rows that are scored and have no label are in no figure, and so need none."""
        is_labelled = "label" in self.columns or options["y"] is not None or options["label_file"]
        if not is_labelled and not options["finds_keys"]:
            return self
        named: Mapping[Any, str] = self.columns
        return replace(self, keys=find_keys(source, options, features, named))

    @property
    def gathered(self) -> dict[Any, str]:
        """The column of each role, with the row names for an id until they prove none."""
        return self.columns if self.row_names is None else {"id": self.row_names, **self.columns}


def find_roles(source: Columns, options: ReadOptions) -> Roles:
    """Take each role's column from the options, else from the model, else by its usual name."""
    names = Names(source.name, source.names)
    columns: dict[Role, str] = {
        role: names.require(wanted, f"--{role}") for role in ROLES if (wanted := options[role]) is not None
    }
    model_schema = options["model_schema"]
    known = model_schema.names if model_schema and model_schema.named else []
    taken = {*columns.values(), *map(names.find, known)}
    # --categorical is how to say that a column named "group" is a feature.
    features = taken | {names.find(name) for name in options["categorical"]}
    for role in ROLES:
        if role not in columns:
            name = _unasked(role, source, names, model_schema)
            if name is not None and name not in (taken if role == "label" else features):
                columns[role] = name

    pattern, trained = options["label_pattern"], model_schema and model_schema.label
    if pattern is None and model_schema and trained and names.find(trained) == columns.get("label"):
        pattern = model_schema.label_pattern
    if pattern is not None:
        compiled_pattern(pattern)  # fail before reading
    if options["label_pattern"] and "label" not in columns:
        raise InputError(f"--label-pattern needs --label, to say which column of {source.name} it reads.")
    row_names = source.row_names or next((name for name in ROW_NAMES if name in source.names), None)
    if row_names in features or row_names in columns.values():
        row_names = None
    kept = list(
        dict.fromkeys(keepable(source).require(name, options["keep_flag"]) for name in options["keep"])
    )
    return Roles(
        columns, pattern, options["label_pattern"] is not None, row_names, kept, options["unique_ids"]
    )


def declared_order(source: Columns, roles: Roles) -> tuple[str, ...]:
    """List the classes in order, if the label is an ordered categorical."""
    label = roles.columns.get("label", "")
    if not getattr(source.types.get(label), "ordered", False):
        return ()
    first = next(source.batches(Request([label])), None)
    return order_of(first.columns[label]) if first else ()


def keepable(source: Columns) -> Names:
    return Names(source.name, [*source.names, *source.whole])


def _unasked(role: Role, source: Columns, names: Names, model_schema: Schema | None) -> str | None:
    """Find the column that has a role although no option says so."""
    trained = getattr(model_schema, role, None)
    if trained is not None and (name := names.find(trained)) is not None:
        return None if role == "id" and name in ROW_NAMES else name
    if role == "label" and trained is not None and model_schema and model_schema.named:
        return None  # some other column named "label" need not hold what the model predicts
    return names.first([role, source.default_label if role == "label" else None])


class RoleColumns:
    """Gathers the roles' values, batch by batch."""

    def __init__(self, source: Columns, roles: Roles) -> None:
        self._source = source
        self._roles = roles
        self.names: dict[Role, str] = roles.gathered
        self.wanted = list(dict.fromkeys([*self.names.values(), *roles.kept]))
        self._kept: dict[str, list[pa.Array]] = {name: [] for name in roles.kept}
        self._keys = [no_keys(roles.keys)]
        self._labels = Repeats()
        self._pieces: dict[Role, list[pa.Array]] = {"id": [], "group": []}

    def add(self, batch: Batch) -> None:
        for role, name in self.names.items():
            pieces = self._labels if role == "label" else self._pieces[role]
            pieces.append(role_piece(batch.columns[name], role, self._source.spelled))
        for name, kept in self._kept.items():
            kept.append(batch.columns[name])
        self._keys.append(key_columns(self._roles.keys, batch.columns))

    def keys(self) -> dict[str, pa.Array]:
        """Give the keys, by the names of their columns in a store."""
        return {name: pa.concat_arrays([each[name] for each in self._keys]) for name in self._keys[0]}

    def gather(self, also: Sequence[str] = ()) -> Iterator[Batch]:
        """Read and add all rows of a table that has no features, and yield its batches with the columns `also`."""
        needed = dict.fromkeys([*also, *self.wanted])
        optional = [name for name in key_sources(self._roles.keys) if name not in needed]
        for batch in self._source.batches(Request([*needed, *optional], optional=frozenset(optional))):
            self.add(batch)
            yield batch

    def _where(self, column: str) -> str:
        return f"{self._source.name}, column {column!r}"

    def values(self, role: Role) -> pa.Array | None:
        if role not in self.names:
            return None
        where = self._where(self.names[role])
        roles, spelled, labels = self._roles, self._source.spelled, self._labels
        if role != "label":
            return typed_role(self._pieces[role], role, where, spelled)
        if roles.pattern is None:
            return typed_role(labels.distinct, role, where, spelled, labels.expand)
        return labels_by_pattern(labels.distinct, roles.pattern, where, roles.pattern_required, labels.expand)

    def ids(self) -> pa.Array | None:
        ids = self.values("id")
        if ids is not None and "id" not in self._roles.columns:
            return ids if _are_ids(ids) else None
        if ids is not None:
            check_ids(ids, self._where(self.names["id"]), self._roles.unique_ids)
        return ids

    def kept(self) -> dict[str, pa.Array]:
        found, spelled = {}, self._source.spelled
        for name, pieces in self._kept.items():
            where = self._where(name)
            empty = pieces[0][:0] if pieces else pa.nulls(0, pa.string())
            kinds = {
                kind for piece in pieces if (kind := own_type(piece, "kept", where, spelled)) is not None
            }
            kind = whole_type(kinds, empty, "kept", where, spelled)
            found[name] = pa.concat_arrays(
                [as_type(piece, "kept", kind, where, spelled) for piece in [empty, *pieces]]
            )
        return found
