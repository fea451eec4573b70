"""Finds the columns that give the label away, name the patients, or are empty in the labelled rows."""

from functools import partial

import numpy as np

from distclass.compute.runner import Runner
from distclass.errors import quoted
from distclass.inputs.tables import guards
from distclass.inputs.tables.columns import folded
from distclass.linking.sample import Sample, equals_previous, map_blocks
from distclass.members.folds import units_per_class
from distclass.messages import warn
from distclass.model.cases import Cases

_LEAST_OTHER_ROWS = 10  # outside the commonest class. With fewer, a column may match the label by luck
_FEWEST_CODES, _OF_ONE_UNIT = 10, 0.9  # the second is a share of the rows
_TOLERANCE = 0.02  # of the label changes that chance would give


def useless_columns(runner: Runner, cases: Cases, sample: Sample) -> dict[str, str]:
    """Name the columns of a table that are the label again, or empty, each with its reason."""
    schema, count = cases.schema, len(cases.classes)
    asked = set(map(folded, schema.categorical))
    columns = np.flatnonzero([schema.is_column(each) for each in schema.features])
    lowest, highest, _ = _ranges(columns, count, sample.table, cases.labels[sample.rows])
    if not len(columns := columns[~(lowest < highest).any(axis=0)]):
        return {}
    lows, highs, filled = zip(*map_blocks(runner, cases, partial(_ranges, columns, count)), strict=True)
    lowest, highest, shares = np.fmin.reduce(lows), np.fmax.reduce(highs), sum(filled) / cases.counts[:, None]
    found, can_tell = {}, _can_tell(cases.labels)
    for column, low, high, share in zip(columns, lowest.T, highest.T, shares.T, strict=True):
        name = schema.features[column].name
        # To be empty throughout a class is a value too.
        is_one_each = ((share == 0) | ((low == high) & (share > 0.5))).all() and len(np.unique(low)) == count
        if not share.any():
            found[name] = guards.EMPTY_WHERE_LABELLED
        elif is_one_each and can_tell and folded(name) not in asked:
            found[name] = guards.LABEL_AGAIN
    return found


def patient_codes(cases: Cases, sample: Sample, units: np.ndarray) -> dict[str, str]:
    """Name the columns that have a category for each unit. No new patient has one of them, so they only leak."""
    schema, found = cases.schema, {}
    fewest, asked = max(_FEWEST_CODES, (units.max() + 1) / 2), set(map(folded, schema.categorical))
    for values, feature in zip(sample.table.T, schema.features, strict=True):
        if len(feature.categories or ()) >= fewest and folded(feature.name) not in asked:
            codes, own = values[values == values].astype(np.int64), units[sample.rows][values == values]
            if (
                len(codes)
                and (units_per_class(codes, own, codes.max() + 1)[codes] == 1).mean() >= _OF_ONE_UNIT
            ):
                found[feature.name] = guards.PATIENT_CODES
    return found


def _ranges(
    columns: np.ndarray, classes: int, table: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each class's lowest and highest value in some columns, and the number of its values."""
    lowest, highest = np.full((2, classes, len(columns)), np.nan)
    filled = np.zeros(lowest.shape, np.int64)
    for label in np.unique(labels):
        own = table[np.ix_(labels == label, columns)]
        lowest[label], highest[label] = np.fmin.reduce(own), np.fmax.reduce(own)
        filled[label] = np.count_nonzero(own == own, axis=0)
    return lowest, highest, filled


def _can_tell(labels: np.ndarray) -> bool:
    return bool(len(labels) - np.bincount(labels).max() >= _LEAST_OTHER_ROWS)


def warn_of_giveaways(cases: Cases, sample: Sample) -> None:
    """Warn of a column that alone gives the label away: usually a leak, such as a measure taken after the diagnosis.

    Sorted by such a column, the label changes only between classes, or only where one of few values does.
    """
    shuffle = np.random.default_rng(0).permutation(len(sample.rows))  # or ties would stay sorted by class
    table, labels = sample.table[shuffle], cases.labels[sample.rows[shuffle]]
    if not _can_tell(labels):
        return
    shares = np.bincount(labels) / len(labels)
    allowed = _TOLERANCE * len(labels) * (1 - shares @ shares)
    order = np.argsort(np.asfortranarray(table), axis=0)
    values, changes = np.take_along_axis(table, order, 0), np.diff(labels[order], axis=0) != 0
    ties = equals_previous(values)
    by_range = changes.sum(axis=0) <= np.count_nonzero(shares) - 1 + allowed
    by_value = (ties.mean(axis=0) >= 0.9) & ((changes & ties).sum(axis=0) <= allowed)
    if len(columns := np.flatnonzero(by_range | by_value)):
        names = cases.schema.names
        warn(
            f"Column {quoted(names[column] for column in columns)} alone gives the label away. "
            "If it would not be known for a new case, leave it out with --drop."
        )
