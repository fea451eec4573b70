"""Finds the patients: those that the data states, and those that a hidden key gives away."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from distclass.compute.matrix import spans
from distclass.compute.runner import Runner
from distclass.inputs.tables.columns import folded
from distclass.inputs.tables.keys import FEWEST_VALUES, key_hashes, names_identity, names_patient
from distclass.linking.names import parts_of_names
from distclass.linking.sample import Sample, map_blocks, read_rows, standardised
from distclass.linking.units import Evidence, Units, codes_of, is_shared
from distclass.members.folds import units_per_class
from distclass.model.cases import Cases
from distclass.model.seen import Key
from distclass.store.columns import from_numpy
from distclass.store.schema import PATIENT_TAG

COMMON_SHARE = 0.25  # of the rows. No patient has more
_FEWEST_PATIENTS = 5
_VALUES_A_CLASS, _MOST_IN_RARE_CLASSES = 5, 0.25
_AGREEMENT, _AGREEMENT_OF_A_FEATURE = 1 / 3, 0.8  # as Cohen's kappa
_RESEMBLANCE = 0.6  # how often a row is nearer to one that shares its key than to another of its class
_BY_LUCK = 1e-3
_RUNS, _RUN_ROWS, _NAMES_TRIED = (
    20,
    1000,
    200,
)  # keys are judged on runs of rows, since a patient's often adjoin
_FEWEST_PAIRS, _MOST_PAIRS, _PAIR_CELLS = 30, 300, 10**6
_FEATURES_TRIED = 50  # at each end of a table


def stated_identities(runner: Runner, cases: Cases) -> list[Evidence]:
    """List the keys that are named as identities, patients first. A few values that mix the classes are none."""
    schema = cases.schema
    values = {name: cases.keys[name] for name, kind in schema.keys.items() if kind == "identity"}
    for column in _unasked_columns(cases):  # a store of format 1 or 2 has them among its features alone
        if (name := schema.features[column].name) not in values and names_identity(name):
            values[name] = _feature_hashes(runner, cases, column)
    found = []
    for name in sorted(values, key=lambda name: not names_patient(name)):
        codes = codes_of(values[name])
        named = codes >= 0
        is_mixed = units_per_class(codes[named], cases.labels[named], codes.max() + 1) > 1
        fewest = (
            _FEWEST_PATIENTS if names_patient(name) else FEWEST_VALUES
        )  # a patient's lesions count from 1
        if len(is_mixed) >= fewest or 2 * is_mixed[codes[named]].sum() < named.sum():
            found.append(Evidence("identity", _described(name), codes, Key(name, None, values[name])))
    return found


def _described(name: str) -> str:
    return name if name == PATIENT_TAG else f"the column {name!r}"


def _unasked_columns(cases: Cases) -> list[int]:
    schema, asked = cases.schema, set(map(folded, cases.schema.categorical))
    return [
        at
        for at, each in enumerate(schema.features)
        if schema.is_column(each) and folded(each.name) not in asked
    ]


def _feature_hashes(runner: Runner, cases: Cases, column: int) -> pa.Array:
    values = pa.array(np.concatenate(map_blocks(runner, cases, partial(_column, column))), from_pandas=True)
    categories = cases.schema.features[column].categories
    return key_hashes(
        values if categories is None else pa.array(categories, "string").take(values.cast("int64"))
    )


def _column(column: int, table: np.ndarray, _labels: np.ndarray) -> np.ndarray:
    return table[:, column].copy()


class _Candidate(NamedTuple):
    name: str
    rows: np.ndarray  # that it is judged on
    codes: np.ndarray  # of those
    key: Callable[[], Key]  # reads it for all cases
    needs_resemblance: bool = False  # it may hold the label, so to share that proves nothing
    least_agreement: float = _AGREEMENT
    column: int | None = None  # where it is among the features


def hidden_keys(runner: Runner, cases: Cases, sample: Sample, units: Units) -> Iterator[Evidence]:
    """Yield the keys whose rows share their label far more often than chance, the clearest first.

    Each is judged on the rows that `units` has not linked by then, so take one before asking for the next.
    """
    candidates = [*_spare_keys(cases), *_features(runner, cases, sample)]
    spread = [each for each in candidates if _is_spread(each.codes, cases.labels[each.rows])]
    for each in sorted(spread, key=lambda each: (each.needs_resemblance, -_agreement(each, cases, units))):
        if _agreement(each, cases, units) >= each.least_agreement and (
            not each.needs_resemblance or _resembles(runner, each, cases, sample, units)
        ):
            key = each.key()
            yield Evidence("hidden_key", each.name, codes_of(key.hashes), key)


def _spare_keys(cases: Cases) -> Iterator[_Candidate]:
    """Yield the columns that are no features, and the parts of ids and paths."""
    rows = np.concatenate(
        [run[:_RUN_ROWS] for run in spans(len(cases.labels), -(-len(cases.labels) // _RUNS))]
    )
    rows, kinds = rows.astype(np.int64), cases.schema.keys
    for name in (name for name, kind in kinds.items() if kind == "column"):
        codes = codes_of(cases.keys[name].take(rows))
        yield _Candidate(_described(name), rows, codes, partial(Key, name, None, cases.keys[name]))
    paths = {name: cases.keys[name] for name, kind in kinds.items() if kind == "path"}
    for name, values in (
        ({"id": from_numpy(cases.ids)} if cases.ids.dtype.kind == "T" else {}) | paths
    ).items():
        what = _described(name) if name != "id" else "the paths" if cases.schema.extractor else "the ids"
        for part in parts_of_names(values[:: 1 + len(values) // _NAMES_TRIED]):
            codes = codes_of(Key.of_names(name, part.pattern, values.take(rows)).hashes)
            key = partial(Key.of_names, name, part.pattern, values)
            yield _Candidate(f"{part.name} {what}", rows, codes, key, part.is_compound)


def _features(runner: Runner, cases: Cases, sample: Sample) -> Iterator[_Candidate]:
    """Yield the features that may be codes: categories, and whole numbers whose order says nothing of the label."""
    columns, labels = _unasked_columns(cases), cases.labels[sample.rows]

    def key(column: int) -> Key:
        return Key(cases.schema.features[column].name, None, _feature_hashes(runner, cases, column))

    for column in dict.fromkeys(columns[:_FEATURES_TRIED] + columns[-_FEATURES_TRIED:]):
        values, feature = sample.table[:, column], cases.schema.features[column]
        if (values > np.floor(values)).any():
            continue
        _, firsts, codes, _ = np.unique_all(np.nan_to_num(values, nan=-np.inf))
        if feature.categories is None and _kappa(labels[firsts[1:]], labels[firsts[:-1]], labels) > 0.5:
            continue
        codes, name = np.where(np.isnan(values), -1, codes), _described(feature.name)
        yield _Candidate(
            name, sample.rows, codes, partial(key, column), True, _AGREEMENT_OF_A_FEATURE, column
        )


def _is_spread(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether the values could be patients: none is very common, and each class spans several.

    A rare class may have fewer, if the key has many. Otherwise it is a finer label.
    """
    named, classes = codes >= 0, int(labels.max()) + 1
    if not is_shared(codes).any() or np.bincount(codes[named]).max() > COMMON_SHARE * len(codes):
        return False
    pairs, sizes = np.unique_counts(codes[named].astype(np.int64) * classes + labels[named])
    counts, largest = np.bincount(labels), np.zeros(classes, np.int64)
    np.maximum.at(largest, pairs % classes, sizes)
    values = np.bincount(pairs % classes, minlength=classes) + np.bincount(labels[~named], minlength=classes)
    narrow = counts[(values < _VALUES_A_CLASS) | (2 * largest > counts)].sum() / len(labels)
    return bool(narrow == 0 or (narrow <= _MOST_IN_RARE_CLASSES and len(pairs) >= 2 * FEWEST_VALUES))


def _pairs(candidate: _Candidate, units: Units) -> tuple[np.ndarray, np.ndarray]:
    """Chain the units that share a value, in random order, by one row of each. Give both ends of each link."""
    mixed = np.random.default_rng(0).permutation(np.flatnonzero(candidate.codes >= 0))
    both = candidate.codes[mixed].astype(np.int64) * units.count + units.codes[candidate.rows[mixed]]
    mixed = mixed[np.sort(np.unique(both, return_index=True)[1])]
    order = mixed[np.argsort(candidate.codes[mixed], kind="stable")]
    is_pair = candidate.codes[order[1:]] == candidate.codes[order[:-1]]
    return candidate.rows[order[1:][is_pair]], candidate.rows[order[:-1][is_pair]]


def _agreement(candidate: _Candidate, cases: Cases, units: Units) -> float:
    """Measure how much more often than chance rows that share a value share their label; 0 if it may be luck."""
    one, other = (cases.labels[rows] for rows in _pairs(candidate, units))
    is_clear = _is_beyond(one == other, _chance(cases.labels))
    return _kappa(one, other, cases.labels) if is_clear else 0.0


def _chance(labels: np.ndarray) -> float:
    return float(np.square(np.bincount(labels) / len(labels)).sum())


def _kappa(one: np.ndarray, other: np.ndarray, labels: np.ndarray) -> float:
    chance = _chance(labels)
    return float((np.mean(one == other) - chance) / (1 - chance)) if len(one) and chance < 1 else 0.0


def _is_beyond(hits: np.ndarray, chance: float) -> bool:
    return bool(hits.any() and bdtrc(hits.sum() - 1, len(hits), chance) < _BY_LUCK)


def _resembles(runner: Runner, candidate: _Candidate, cases: Cases, sample: Sample, units: Units) -> bool:
    """Tell whether rows that share a value are more alike, in the other features, than rows of one class are."""
    random, pairs = np.random.default_rng(0), np.array(_pairs(candidate, units))
    most = np.clip(_PAIR_CELLS // cases.matrix.width, _FEWEST_PAIRS, _MOST_PAIRS)
    one, other = random.permutation(pairs, axis=1)[:, :most]
    by_class, counts = np.argsort(cases.labels, kind="stable"), cases.counts
    strangers = by_class[
        (np.cumsum(counts) - counts)[cases.labels[one]] + random.integers(counts[cases.labels[one]])
    ]
    rows, places = np.unique_inverse(np.array([one, other, strangers]))
    points = standardised(read_rows(runner, cases.matrix, rows), *sample.scaling)
    if candidate.column is not None:
        points[:, candidate.column] = 0
    own, *others = points[places.reshape(3, -1)]
    near, far = (np.abs(own - each).sum(axis=1) for each in others)
    is_nearer = (near < far)[(near != far) & (strangers != one)]
    return _is_beyond(is_nearer, 0.5) and is_nearer.mean() >= _RESEMBLANCE
