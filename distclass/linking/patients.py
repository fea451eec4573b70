"""Finds the patients: those that the data states, and those that a hidden key gives away."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.special import bdtrc

from distclass.compute.matrix import spans
from distclass.compute.runner import Runner
from distclass.inputs.tables.columns import folded
from distclass.inputs.tables.keys import (
    MANY_VALUES,
    fewest_ids,
    key_hashes,
    names_identity,
    names_patient,
    source_of,
)
from distclass.linking.names import parts_of_names
from distclass.linking.sample import Sample, map_blocks, standardised
from distclass.linking.units import Evidence, Units, is_shared
from distclass.members.folds import units_per_class
from distclass.model.cases import Cases
from distclass.model.preprocess import read_rows
from distclass.model.seen import Key
from distclass.store.columns import codes_of, from_numpy
from distclass.store.schema import NAME_KINDS, PATIENT_TAG, Feature

COMMON_SHARE = 0.25  # of the rows. No patient has more
_FEWEST_PATIENTS = 5
_VALUES_A_CLASS, _MOST_IN_RARE_CLASSES = 5, 0.25
_AGREEMENT, _AGREEMENT_OF_A_CATEGORY = 1 / 3, 0.8  # as Cohen's kappa
# How often a row is nearer to one that shares its key than to another of its class: to be linked, and to be known
_RESEMBLANCE, _RESEMBLANCE_OF_PATIENTS = 0.6, 0.7
_BY_LUCK, _BY_LUCK_AMONG_FEATURES = 1e-3, 1e-5
_ROWS_AN_ID = 10  # a feature with more for each value may be a category
_RUNS, _RUN_ROWS = 20, 1000  # keys are judged on runs of rows, since a patient's often adjoin
_NAMES_TRIED = 200
_FEWEST_PAIRS, _MOST_PAIRS, _PAIR_CELLS = 30, 300, 10**6
_FEATURES_TRIED = 50  # at each end of a table


def stated_identities(runner: Runner, cases: Cases) -> list[Evidence]:
    """List the keys that are named as identities, patients first. A few values that mix the classes are none."""
    schema = cases.schema
    values = {name: cases.keys[name] for name, kind in schema.keys.items() if kind == "identity"}
    for column in _unasked_columns(cases):  # a store of format 1 or 2 has them among its features alone
        if (name := schema.features[column].name) not in values and names_identity(name):
            values[name] = _feature_hashes(runner, cases, column)
    found, worded = [], {each.name for each in schema.features if _is_worded(each)}
    for name in sorted(values, key=lambda name: not names_patient(name)):
        codes = codes_of(values[name])
        named = codes >= 0
        is_mixed = units_per_class(codes[named], cases.labels[named], codes.max() + 1) > 1
        # Five subjects who are numbered are people; five with names such as "maths" are categories.
        fewest = _FEWEST_PATIENTS if names_patient(name) and name not in worded else fewest_ids(name)
        if len(is_mixed) >= fewest or 2 * is_mixed[codes[named]].sum() < named.sum():
            found.append(Evidence("identity", _described(name), codes, Key(name, None, values[name])))
    return found


def _is_worded(feature: Feature) -> bool:
    return feature.categories is not None and not re.search(r"\d", "".join(feature.categories))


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
    key: Callable[[Cases], Key]  # reads it for any cases
    least_resemblance: float = 0  # where it may hold the label, so that to share that proves nothing
    least_agreement: float = _AGREEMENT
    column: int | None = None  # where it is among the features

    def without_placeholder(self) -> "_Candidate":
        """Ignore a very common value among many, such as "unknown"."""
        sizes = np.bincount(self.codes + 1)
        is_common = (sizes[self.codes + 1] > COMMON_SHARE * len(self.codes)) & (
            np.count_nonzero(sizes) > MANY_VALUES
        )
        if not (is_common & (self.codes >= 0)).any():
            return self
        return self._replace(
            codes=np.where(is_common, -1, self.codes), least_resemblance=_RESEMBLANCE_OF_PATIENTS
        )


def hidden_keys(
    runner: Runner, cases: Cases, sample: Sample, units: Units, whole: Cases
) -> Iterator[Evidence]:
    """Yield the keys whose rows share their label far more often than chance, the clearest first.

    Each is judged on the rows that `units` has not linked by then, so take one before asking for the next.
    Only one whose rows are much alike gets a `key`, since a wrong guess there would cost a whole test set.
    The evidence is of the `whole`, which the cases are among.
    """
    candidates = [*map(_Candidate.without_placeholder, _spare_keys(cases)), *_features(runner, cases, sample)]
    spread = [each for each in candidates if _is_spread(each.codes, cases.labels[each.rows])]
    for each in sorted(spread, key=lambda each: (each.least_resemblance, -_agreement(each, cases, units))):
        if _agreement(each, cases, units) < each.least_agreement:
            continue
        resemblance = _resemblance(runner, each, cases, sample, units)
        if resemblance >= each.least_resemblance:
            key, is_category = each.key(whole), each.column is not None and each.least_resemblance > 0
            are_patients = resemblance >= _RESEMBLANCE_OF_PATIENTS and not is_category
            yield Evidence("hidden_key", each.name, codes_of(key.hashes), key if are_patients else None)


def _spare_keys(cases: Cases) -> Iterator[_Candidate]:
    """Yield the columns that are no features, and the parts of ids and paths."""
    rows = np.concatenate(
        [run[:_RUN_ROWS] for run in spans(len(cases.labels), -(-len(cases.labels) // _RUNS))]
    )
    rows, kinds = rows.astype(np.int64), cases.schema.keys
    for name in (name for name, kind in kinds.items() if kind == "column"):
        codes = codes_of(cases.keys[name].take(rows))
        yield _Candidate(_described(name), rows, codes, partial(_read_key, name, None))
    names = {"id": from_numpy(cases.ids)} if cases.ids.dtype.kind == "T" or cases.schema.id else {}
    names |= {name: cases.keys[name] for name, kind in kinds.items() if kind in NAME_KINDS}
    tried = np.random.default_rng(0).permutation(rows)[:_NAMES_TRIED]
    of_ids = "the paths" if cases.schema.extractor else "the ids"
    for name, values in names.items():
        what = _described(source_of(name, kinds[name])) if name != "id" else of_ids
        judged = values.take(rows)
        for part in parts_of_names(values.take(tried)):
            codes = codes_of(Key.of_names(name, part.pattern, judged).hashes)
            key = partial(_read_key, name, part.pattern)
            yield _Candidate(f"{part.name} {what}", rows, codes, key, _RESEMBLANCE * part.is_compound)


def _read_key(name: str, pattern: str | None, cases: Cases) -> Key:
    values = cases.keys[name] if name in cases.keys else from_numpy(cases.ids)
    return Key.of_names(name, pattern, values) if pattern else Key(name, None, values)


def _features(runner: Runner, cases: Cases, sample: Sample) -> Iterator[_Candidate]:
    """Yield the features that may be codes: categories, and whole numbers whose order says little of the label.

    One with many rare values is judged as any key is. Any other must prove more, since it may be a real category.
    """
    columns, labels = _unasked_columns(cases), cases.labels[sample.rows]

    def key(column: int, whole: Cases) -> Key:
        return Key(cases.schema.features[column].name, None, _feature_hashes(runner, whole, column))

    for column in dict.fromkeys(columns[:_FEATURES_TRIED] + columns[-_FEATURES_TRIED:]):
        values, feature = sample.table[:, column], cases.schema.features[column]
        if (values > np.floor(values)).any():
            continue
        codes = codes_of(pa.array(values, from_pandas=True))
        if not is_shared(codes).any():
            continue
        by_order = (
            0
            if feature.categories
            else _agreement_of_neighbours(values[codes >= 0], labels[codes >= 0], labels)
        )
        candidate = _Candidate(
            _described(feature.name), sample.rows, codes, partial(key, column), column=column
        )
        sizes = np.bincount(codes[codes >= 0])
        # How many other rows share a row's value
        others = sizes @ (sizes - 1) / sizes.sum() * len(cases.labels) / len(labels)
        if len(sizes) >= MANY_VALUES and others < _ROWS_AN_ID:
            yield candidate._replace(least_agreement=max(_AGREEMENT, 2 * by_order))
        elif by_order <= 0.5 and not _is_worded(feature):
            yield candidate._replace(least_resemblance=_RESEMBLANCE, least_agreement=_AGREEMENT_OF_A_CATEGORY)


def _agreement_of_neighbours(values: np.ndarray, own: np.ndarray, labels: np.ndarray) -> float:
    """Give the kappa of the labels of two rows whose values follow each other."""
    counts = coo_array((np.ones(len(own)), (np.unique_inverse(values)[1], own))).toarray()
    sizes = counts.sum(axis=1)
    return _kappa((counts[:-1] * counts[1:] / sizes[1:, None]).sum() / max(1, sizes[:-1].sum()), labels)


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
    return bool(narrow == 0 or (narrow <= _MOST_IN_RARE_CLASSES and len(pairs) >= MANY_VALUES))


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
    labels, luck = cases.labels, _BY_LUCK
    if candidate.column is not None:  # a feature may be filled in for one class alone
        labels, luck = labels[candidate.rows[candidate.codes >= 0]], _BY_LUCK_AMONG_FEATURES
    return _kappa(np.mean(one == other), labels) if _is_beyond(one == other, _chance(labels), luck) else 0.0


def _chance(labels: np.ndarray) -> float:
    return float(np.square(np.bincount(labels) / len(labels)).sum())


def _kappa(agreement: float, labels: np.ndarray) -> float:
    chance = _chance(labels)
    return float((agreement - chance) / (1 - chance)) if chance < 1 else 0.0


def _is_beyond(hits: np.ndarray, chance: float, luck: float) -> bool:
    return bool(hits.any() and bdtrc(hits.sum() - 1, len(hits), chance) < luck)


def _resemblance(runner: Runner, candidate: _Candidate, cases: Cases, sample: Sample, units: Units) -> float:
    """Measure how often rows that share a value are more alike than rows of one class; 0 if it may be luck."""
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
    return float(is_nearer.mean()) if _is_beyond(is_nearer, 0.5, _BY_LUCK) else 0.0
