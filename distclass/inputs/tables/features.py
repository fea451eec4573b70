"""Choose a table's features: a model's, or else each column that has no role and no reason to be set aside."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells, guards
from distclass.inputs.tables.columns import UNNAMED, ReadOptions, block_rows, shortened, warn_of_twins
from distclass.inputs.tables.encoding import Encoding
from distclass.inputs.tables.notation import (
    MOST_NUMBERED_CATEGORIES,
    Notation,
    find_notations,
    holds_numbers,
    looks_numeric,
)
from distclass.inputs.tables.table import Table
from distclass.store.schema import Feature

_MOST_ROWS, _FEWEST_ROWS = 10_000, 200  # by which a column is judged
_RECORDED = (
    pa.float16(),
    pa.float32(),
    pa.bool_(),
)  # the types that --where must know, once they are float64


def choose_features(table: Table, taken: Collection[str | None], options: ReadOptions) -> Encoding:
    """`taken` are the columns that have a role."""
    names, model = table.columns, options["model_schema"]
    if model and model.named:
        found = names.one_each(model.names)
        if missing := [name for name in model.names if name not in found]:
            raise InputError(
                f"{table.name} lacks {len(missing):,} of the model's {len(model.features):,} features: "
                f"{quoted(missing)}. Give it the columns that the model was trained on."
            )
        return _trained(table, {found[each.name]: each for each in model.features})
    free = [name for name in table.names if name not in taken]
    # To drop a struct is to drop its fields.
    globs = [
        f"{glob}.*" if any(name.startswith(f"{glob}.") for name in table.derived) else glob
        for glob in options["drop"]
    ]
    dropped = names.dropped(globs, strict=model is None)
    if model:
        return _trained(
            table, {n: Feature(n) for n in free if n not in dropped and not n.startswith(UNNAMED)}
        )
    categorical = {names.require(name, "--categorical") for name in options["categorical"]}
    set_aside = {name: guards.DROPPED for name in free if name in dropped}
    set_aside |= {
        name: guards.HELD_OUT
        for name in free
        if options["held_out"] and name == names.find(options["held_out"])
    }
    for name in (name for name in free if name not in set_aside and name not in categorical):
        if (
            why := guards.PARTITION_KEY
            if name in table.keys and not options["with_"]
            else guards.by_name(name)
        ):
            set_aside[name] = why
    return _judged(table, [name for name in free if name not in set_aside], categorical, set_aside, options)


def _sample(table: Table, names: Sequence[str], past_gaps: bool = False) -> dict[str, pa.Array]:
    """Give the values of some columns in their first rows, less the missing ones. Text is without padding.

    The number of rows is fixed, so that no judgement depends on how the table is cut into fragments.
    """
    size = min(_MOST_ROWS, max(_FEWEST_ROWS, block_rows(len(names))))
    pieces: dict[str, list[pa.Array]] = {name: [] for name in names}
    wanted = dict.fromkeys(names, size)  # how many more rows, or values `past_gaps`
    for batch in table.scan(names, width=block_rows(size)) if names else ():
        for name, count in wanted.items():
            values = cells.decoded(batch.get(name))
            found = _present(values)[:count] if past_gaps else _present(values[:count])
            pieces[name] += [found] * bool(len(found))
            wanted[name] -= len(found if past_gaps else values)
        if not (wanted := {name: count for name, count in wanted.items() if count > 0}):
            break
    values = {name: cells.joined(found) for name, found in pieces.items()}
    empty = [name for name in names if not pieces[name] and name not in wanted]
    return values | _sample(table, empty, past_gaps=True) if empty else values


def _present(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return values.filter(pc.invert(pc.is_nan(values)))
    values = cells.tidy(values, ("",)) if cells.is_text(values.type) else values
    return values.drop_null() if values.null_count else values


def _notations(table: Table, values: Mapping[str, pa.Array]) -> dict[str, Notation]:
    texts = {name: each for name, each in values.items() if cells.is_text(each.type)}
    return find_notations(table.name, texts, table.spelling.hints)


def _trained(table: Table, features: dict[str, Feature]) -> Encoding:
    # Only the notation of text remains to be found, and a rare --where makes the first rows far to seek.
    numeric = [name for name, feature in features.items() if feature.categories is None]
    texts = [name for name in numeric if not cells.is_number(table.types.get(name, pa.float64()))]
    notations = _notations(table, _sample(table, texts)) if texts else {}
    own = {name: Feature(each.name, each.categories) for name, each in features.items()}
    own |= {
        name: replace(
            own[name], percent=each.percent, notation=each.example, dtype="bool" if each.truth else None
        )
        for name, each in notations.items()
    }
    return Encoding(own, notations, is_trained=True)


def _judged(
    table: Table, names: list[str], categorical: set[str], set_aside: dict[str, str], options: ReadOptions
) -> Encoding:
    """Tell numbers from categories. The columns of --with were named, so they are no patients and no counters."""
    sample, are_named, has_rows = _sample(table, names), bool(options["with_"]), table.head(()) is not None
    undeclared = {
        name: each
        for name, each in sample.items()
        if name not in categorical and name not in table.categorical
    }
    notations, features = _notations(table, undeclared), {}
    for name, values in sample.items():
        verdict: Feature | str = Feature(name, ())
        if name in undeclared and not len(values) and (has_rows or name.startswith(UNNAMED)):
            verdict = guards.EMPTY
        elif name in undeclared:
            verdict = _judge(table, name, values, notations.get(name))
        is_guessed = name not in categorical and (
            isinstance(verdict, Feature) or verdict == guards.NEAR_UNIQUE
        )
        if is_guessed and not are_named and guards.is_identity(name, values):
            verdict = guards.IDENTITY
        if isinstance(verdict, str):
            set_aside[name] = verdict
        else:
            features[name] = verdict
    if are_named or not features:  # then a column that merely counts up must be the measurement
        counters = [
            name
            for name, why in set_aside.items()
            if why == guards.COUNTER and not guards.is_named_counter(name)
        ]
        features |= {name: Feature(name) for name in counters}
        set_aside = {name: why for name, why in set_aside.items() if name not in counters}
    guards.announce(set_aside)
    if not features and has_rows:
        reasons = "; ".join(f"{name!r} is set aside ({why})" for name, why in list(set_aside.items())[:3])
        raise InputError(
            f"{table.name} has no column left for a feature. {reasons or 'Add the measurements'}."
        )
    guards.warn_of_codes({name: sample[name] for name, each in features.items() if each.categories is None})
    return Encoding(features, notations, set_aside, [name for name in undeclared if name in features])


def _judge(table: Table, name: str, values: pa.Array, notation: Notation | None) -> Feature | str:
    """Return a column's feature, or the reason to set it aside. Only text has a notation."""
    if pa.types.is_temporal(values.type):
        return guards.DATES
    if notation and not holds_numbers(values, notation):
        return guards.of_text(values) or Feature(name, ())
    if not notation and len(values) and not cells.is_number(values.type):
        raise InputError(
            f"{table.name}, column {name!r} holds {values.type}, which cannot be a feature. "
            f"Give one column for each number, or --drop {name!r}."
        )
    kind = pa.bool_() if notation and notation.truth else values.type
    notation = notation or Notation(table.spelling.hints.parsed or ".")
    feature = Feature(
        name,
        percent=notation.percent,
        notation=notation.example,
        dtype=str(kind) if kind in _RECORDED else None,
    )
    return guards.of_numbers(table, name, values) or feature


def review_categories(source: str, encoding: Encoding) -> None:
    """Object, once all rows are read, to guessed categories that look like damaged numbers, a remark or slips."""
    for name in encoding.guessed:
        if (categories := encoding.features[name].categories) is None:
            continue
        words = [category for category in categories if not looks_numeric(category)]
        numbers = len(categories) - len(words)
        if words and numbers > max(MOST_NUMBERED_CATEGORIES, len(words)):
            raise InputError(
                f"{source}, column {name!r} starts with words such as {shortened(words[0])}, but holds "
                f"{numbers:,} different numbers. Name such codes with --missing, or give --categorical or --drop."
            )
        if len(categories) == 1:
            messages.note(
                f"Column {name!r} is a feature, and only ever says {shortened(categories[0])}. --drop leaves it out."
            )
        if words and numbers:
            messages.warn(
                f"Column {name!r} mixes numbers with {quoted(words, most=3)}, so it is read as {len(categories)} "
                f"categories. --categorical {name!r} confirms that; --missing names codes for no value."
            )
        warn_of_twins(categories, f"In column {name!r}, the categories")
