"""Read the files of a lake as one table, or any one of them as the table has it."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import Batch, Columns, Names, Part, Parts, ReadOptions, Request
from distclass.inputs.tables.lakes import Lake
from distclass.inputs.tables.views import View
from distclass.store.location import Location

Read = Callable[[Location], Columns]


def open_parts(lake: Lake, read: Read, options: ReadOptions, decimal: str | None) -> Columns:
    """The table has the columns of its first part, unless it declares them, and then its partition keys."""
    first = read(lake.files[0].file) if lake.files else Columns(lake.name, [], lambda _: iter(()), "parquet")
    stored = list(lake.declared or first.names)
    keys = {
        key: pa.string() if first.spelled else kind
        for key, kind in lake.keys.items()
        if lake.declared or key not in first.names
    }
    layout = _Layout(list(dict.fromkeys([*stored, *keys])), keys, lake.declared)
    is_judged = options["model_schema"] is None and not lake.declared
    review = partial(_warn_of_more_columns, layout.names, options["drop"] if is_judged else None, lake.name)

    def batches(request: Request) -> Iterator[Batch]:
        for number, part in enumerate(lake.files):
            source = read(part.file) if number else first
            review(source)
            yield from layout.imposed(source, part).batches(request)

    table = replace(
        layout.imposed(first, lake.files[0] if lake.files else None),
        name=lake.name,
        batches=batches,
        sections=first.sections if len(lake.files) == 1 else None,
    )
    names = Names(table.name, table.names)
    unsettled = [one for one in lake.where if one not in lake.met or names.find(one.column) not in keys]
    view = View.of(table, options, unsettled, decimal)
    if len(lake.files) > 1:
        folder = posixpath.commonpath([part.file.path for part in lake.files])
        listed = quoted([part.file.path.removeprefix(folder).lstrip("/") for part in lake.files], most=3)
        messages.note(f"{lake.name}: reading {listed} as one table.")
    return replace(
        view.of_table(table), parts=Parts(lake.files, _Opener(read, review, layout, view), lake.version)
    )


def _warn_of_more_columns(
    known: Sequence[str], drop: Sequence[str] | None, table: str, part: Columns
) -> None:
    if drop is None:  # a model or a log says which columns count
        return
    names = Names(part.name, part.names)
    expected = {*names.one_each(known).values(), *(name for glob in drop for name in names.matching(glob))}
    if more := [name for name in part.names if name not in expected]:
        messages.warn(
            f"{table}: the first part lacks {quoted(more)}, so what later parts have there is left out."
        )


@dataclass(frozen=True)
class _Layout:
    """The columns that every part is given."""

    names: Sequence[str]
    keys: Mapping[str, pa.DataType]
    declared: Mapping[
        str, pa.DataType
    ]  # by a table format, in which older files lack the columns added since

    def imposed(self, source: Columns, part: Part | None) -> Columns:
        """Give a part the table's names, whatever its own order and letter case."""
        constants = {key: value for key, value in (part.keys if part else {}).items() if key in self.keys}
        own = Names(source.name, source.names).one_each([n for n in self.names if n not in constants])
        constants |= {name: None for name in self.declared if name not in own and name not in constants}
        types = {name: source.types[own[name]] for name in own if own[name] in source.types}
        types |= {**self.declared, **self.keys}

        def column(name: str, batch: Batch) -> pa.Array:
            if name in constants:
                value = constants[name]
                if value is None:
                    return pa.nulls(batch.rows, types[name])
                return pa.repeat(pa.scalar(value).cast(types[name]), batch.rows)
            if name not in own:
                return pa.nulls(batch.rows)
            values = batch.columns[own[name]]
            # Spark's timestamps are stored without the zone that the table declares.
            is_moment = name in self.declared and pa.types.is_timestamp(types[name])
            return values.cast(types[name], safe=False) if is_moment else values

        def batches(request: Request) -> Iterator[Batch]:
            absent = (name for name in request.columns if name not in own and name not in constants)
            if lacking := [name for name in absent if name not in request.optional]:
                raise InputError(
                    f"{source.name} lacks {quoted(lacking)}, which other parts have. "
                    "Every part needs the columns that are used."
                )
            stored = replace(
                request,
                columns=[own[name] for name in request.columns if name in own],
                numbers=frozenset(own[name] for name in request.numbers if name in own),
                may_lie_in={
                    own[name]: test
                    for name, test in request.may_lie_in.items()
                    if name in own and source.types.get(own[name]) == types.get(name)
                },
            )
            for batch in source.batches(stored):
                yield replace(batch, columns={name: column(name, batch) for name in request.columns})

        return replace(source, names=self.names, batches=batches, types=types, keys=tuple(self.keys))


@dataclass(frozen=True)
class _Opener:
    read: Read
    review: Callable[[Columns], None]
    layout: _Layout
    view: View

    def __call__(self, part: Part) -> Columns:
        source = Context().run(self._read_silently, part.file)  # out of reach of the caller's journals
        self.review(source)
        return self.view.of_part(self.layout.imposed(source, part))

    def _read_silently(self, file: Location) -> Columns:
        with messages.quietly(), messages.gathering(silent=True):
            return self.read(file)
