"""What the options make of a table as it is stored: missing codes, the rows of --where, lists and one-hot labels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from distclass import messages
from distclass.inputs.tables.columns import (
    ROW_NAMES,
    USUAL_KEYS,
    Batch,
    Columns,
    Names,
    ReadOptions,
    Request,
    folded,
)
from distclass.inputs.tables.lists import Length, element_of, expanded, find_lengths
from distclass.inputs.tables.missing import Codes
from distclass.inputs.tables.one_hot import class_columns, with_label
from distclass.inputs.tables.where import Condition, filtered, no_row_meets, resolved


@dataclass(frozen=True)
class View:
    """Settled once for a table, and then the same for each of its parts."""

    decimal: str | None
    on_columns: Sequence[Condition]  # these come first, so that the lists in other rows may have any length
    lengths: Mapping[str, Length]
    on_elements: Sequence[Condition]
    codes: Codes
    spared: Collection[str | None]  # the columns that name cases, in which 99 is no code
    label: str | None
    one_hot: tuple[str, list[str]] | None

    @classmethod
    def of(
        cls, source: Columns, options: ReadOptions, conditions: Sequence[Condition], decimal: str | None
    ) -> "View":
        names = Names(source.name, source.names)
        late = [one for one in conditions if element_of(one.column) and names.find(one.column) is None]
        early, codes = (
            resolved([one for one in conditions if one not in late], names),
            Codes(options["missing"]),
        )
        spared = _naming_columns(source, options) if codes else ()
        label = (
            names.first([options["label"], getattr(options["model_schema"], "label", None), "label"])
            if codes
            else None
        )
        view = cls(decimal, early, {}, (), codes, spared, label, class_columns(names, options))
        view = replace(view, lengths=find_lengths(view.of_part(source), options))
        if not late:
            return view
        return replace(view, on_elements=resolved(late, Names(source.name, view.of_part(source).names)))

    def of_part(self, source: Columns) -> Columns:
        source = replace(source, decimal=self.decimal) if self.decimal else source
        source = filtered(self.codes.from_table(source, self.spared, self.label), self.on_columns)
        source = filtered(expanded(source, self.lengths), self.on_elements)
        return with_label(source, *self.one_hot) if self.one_hot else source

    def of_table(self, source: Columns) -> Columns:
        """The same, with a warning if no row is left."""
        table = self.of_part(source)

        def batches(request: Request) -> Iterator[Batch]:
            rows = 0
            for batch in table.batches(request):
                rows += batch.rows
                yield batch
            if not rows and request.sections is None:
                messages.warn(no_row_meets([*self.on_columns, *self.on_elements], source.name))

        return replace(table, batches=batches) if table.filtered else table


def _naming_columns(source: Columns, options: ReadOptions) -> set[str]:
    model = options["model_schema"]
    roles = [options[role] or getattr(model, role, None) or role for role in ("id", "group")]
    features = [*options["categorical"], *(model.names if model else ()), options["label"] or ""]
    naming = set(map(folded, [*roles, *ROW_NAMES, *USUAL_KEYS, source.row_names or ""])) - set(
        map(folded, features)
    )
    return {name for name in source.names if folded(name) in naming}
