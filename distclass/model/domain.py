"""A model's applicability domain: tells which rows are unlike its training rows, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import betainc

from distclass.kernels.jit import starts_of
from distclass.kernels.outliers import screen
from distclass.messages import counted
from distclass.model.alignment import Aligned
from distclass.model.preprocess import Preprocessor
from distclass.store.columns import count_values
from distclass.store.schema import Schema, View

FALSE_ALARMS = 0.01  # the share of the training rows that may be flagged for gaps and unseen categories
# What is counted in each column, as `screen` counts it. Too much of it is a sign only among many rows.
SHIFTS = ("is missing or unseen far more often", "is far smaller", "is far larger")
_LEAST_EXCESS = 0.25  # of the rows, by which such a count must exceed that of training
_UNKNOWN_GAPS = 1 - _LEAST_EXCESS  # where that share was not stored, only a wholly empty column counts
_SIGNIFICANCE = 1e-6
SEPARATOR, UNSEEN = "; ", "has the unseen category"
_LONGEST_QUOTE, _CAUSES_NAMED = 40, 8

# Some rows, and one reason for them all or one for each
_Finding = tuple[np.ndarray, "str | pa.Array"]


@dataclass(frozen=True, eq=False)
class Limits:
    """What training stores. Each array but the last two has a value for each feature."""

    low: np.ndarray  # infinite where the feature is not checked
    high: np.ndarray
    missing: np.ndarray  # the weight of a gap. A row is unfamiliar once its weights add up to 1
    unseen: np.ndarray  # the same for a category that training lacked
    small: np.ndarray  # magnitudes that few rows of any class are under, or over
    large: np.ndarray
    shares: np.ndarray  # for each of `SHIFTS`, the share of rows that is usual; 1 where it is not watched
    distances: np.ndarray  # for each view, the largest familiar pair of those that `screen` gives
    group_rows: np.ndarray  # one number: the mean size of a group, whose rows vary together

    @classmethod
    def unchecked(cls, schema: Schema) -> "Limits":
        far, none = np.full(len(schema.features), np.inf), np.zeros(len(schema.features))
        shares, distances = np.ones((len(far), len(SHIFTS))), np.full((len(schema.views), 2), np.inf)
        return cls(-far, far, none, none.copy(), none.copy(), far.copy(), shares, distances, np.ones(1))

    @classmethod
    def guessed(cls, schema: Schema, preprocessors: Mapping[str, Preprocessor], rows: int) -> "Limits":
        """Judge by the preprocessing alone, for a model that stored no limits. They must then be wide."""
        limits, optimism = cls.unchecked(schema), (rows + 1) / max(1, rows - 3)
        for number, view in enumerate(schema.views):
            fitted = preprocessors[view.name]
            varying = np.flatnonzero(fitted.standardising[1])
            is_picture = is_of_pictures(schema, view)
            widest = 3.3 * len(varying) + 100 if is_picture else 5 * len(varying) + 300
            limits.distances[number, 0 if is_picture else 1] = optimism * widest
            limits.shares[view.columns.start + varying, 0] = 1 if is_picture else _UNKNOWN_GAPS
            # An indicator's variance is s (1 - s), for a share s. New categories are as common as those seen once.
            counts = np.append(rows * fitted.variance, 0)[_dense_places(fitted)]
            for column, start in enumerate(starts_of(fitted.levels)):
                if len(own := counts[start : start + fitted.levels[column]]):
                    is_closed = np.count_nonzero((own > 0) & (own <= 1)) <= FALSE_ALARMS * rows
                    limits.unseen[view.columns.start + column] = is_closed and own.any()
                    limits.shares[view.columns.start + column, 0] = _UNKNOWN_GAPS if own.any() else 1
        return limits


@dataclass(frozen=True, eq=False)
class Domain:
    schema: Schema
    limits: Limits
    bounds: list[np.ndarray]  # for each view, as `screen` takes them
    unlearnt: dict[int, np.ndarray]  # by feature: the categories that it lists, and no training row had

    @classmethod
    def of(cls, schema: Schema, preprocessors: Mapping[str, Preprocessor], limits: Limits) -> "Domain":
        bounds, unlearnt = [], {}
        for view in schema.views:
            fitted, own = preprocessors[view.name], view.columns
            stored = limits.low, limits.high, limits.missing > 0, limits.small, limits.large
            bounds.append(np.array([*fitted.standardising, *(each[own] for each in stored)]))
            starts = starts_of(fitted.levels)
            for column in np.flatnonzero(limits.unseen[own]):
                is_unlearnt = fitted.indicator[starts[column] :][: fitted.levels[column]] < 0
                if is_unlearnt.any():
                    unlearnt[own.start + int(column)] = np.flatnonzero(is_unlearnt)
        return cls(schema, limits, bounds, unlearnt)

    def judge(self, aligned: Aligned) -> tuple[pa.Array, Counter[str]]:
        """Give the column `unfamiliar`, and count the watched `SHIFTS` of the rows that get a prediction."""
        reasons, shifts = self._judge(aligned.table, aligned.new_categories)
        if failed := sorted({*aligned.errors, *aligned.blank.tolist()}):
            shifts -= self._judge(aligned.table[failed], {})[1]
        return reasons, shifts

    def _judge(self, table: np.ndarray, unseen: Mapping[int, pa.Array]) -> tuple[pa.Array, Counter[str]]:
        found, is_odd, counts = list[_Finding](), np.zeros(len(table), bool), []
        for view, bounds, limits in zip(self.schema.views, self.bounds, self.limits.distances, strict=True):
            distances, is_odd_here, own = screen(table, view.columns.start, bounds)
            counts.append(own.T)
            is_odd |= is_odd_here
            if len(rows := np.flatnonzero((distances[0] > limits[0]) | (distances[1] > limits[1]))):
                found += (
                    [(rows, "the picture is far from all that were learnt")]
                    if is_of_pictures(self.schema, view)
                    else self._distant(table[rows, view.columns], rows, view, bounds)
                )
        if len(odd := np.flatnonzero(is_odd)) or unseen or self.unlearnt:
            found += [*self._outside(table[odd], odd), *self._lacking(table, odd, unseen)]
        shifts = np.vstack(counts) * (self.limits.shares < 1)
        named = {self._shift(*at): int(shifts[at]) for at in zip(*np.nonzero(shifts), strict=True)}
        return _joined(found, len(table)), Counter(named)

    def _far(self, column: int, is_above: bool) -> str:
        return f"{self.schema.features[column].name!r} is far {'above' if is_above else 'below'} its training values"

    def _outside(self, table: np.ndarray, rows: np.ndarray) -> Iterator[_Finding]:
        for is_above, cells in enumerate((table < self.limits.low, table > self.limits.high)):
            for column in np.flatnonzero(cells.any(axis=0)):
                yield rows[cells[:, column]], self._far(int(column), bool(is_above))

    def _distant(
        self, table: np.ndarray, rows: np.ndarray, view: View, bounds: np.ndarray
    ) -> Iterator[_Finding]:
        """Name the column that makes up most of a distance, if one does."""
        scores = np.nan_to_num((table - bounds[0]) * bounds[1]).clip(-1e100, 1e100)
        columns = np.abs(scores).argmax(axis=1)
        worst = scores[np.arange(len(rows)), columns]
        causes = np.where(2 * worst**2 > (scores**2).sum(axis=1), 2 * columns + (worst > 0), -1)
        for cause in np.unique(causes).tolist():
            text = self._far(view.columns.start + cause // 2, cause % 2) if cause >= 0 else None
            yield rows[causes == cause], text or "the row is far from all that were learnt"

    def _lacking(
        self, table: np.ndarray, odd: np.ndarray, unseen: Mapping[int, pa.Array]
    ) -> Iterator[_Finding]:
        """Find the gaps and the unseen categories that weigh enough."""
        unseen, features = dict(unseen), self.schema.features
        for column, codes in self.unlearnt.items():
            if (is_new := np.isin(table[:, column], codes)).any():
                places = pa.array(np.nan_to_num(table[:, column]).astype(np.int64), mask=~is_new)
                texts = pa.array(features[column].categories).take(places)
                unseen[column] = pc.coalesce(texts, unseen.get(column, texts))
        is_unseen = {column: np.asarray(texts.is_valid()) for column, texts in unseen.items()}
        rows = np.unique(np.concatenate([odd, *map(np.flatnonzero, is_unseen.values())]))
        weights = np.isnan(table[rows]) * self.limits.missing.astype(np.float32)
        for column, cells in is_unseen.items():
            weights[cells[rows], column] = self.limits.unseen[column]
        for column in np.flatnonzero((weights >= 1).any(axis=0)).tolist():
            own, name = rows[weights[:, column] >= 1], features[column].name
            if column in unseen:
                texts = unseen[column].take(own).dictionary_encode(null_encoding="encode")
                said = [_gap(name, text) for text in texts.dictionary.to_pylist()]
                yield own, pa.array(said).take(texts.indices)
            else:
                yield own, _gap(name, None)
        slight = np.where(weights < 1, weights, 0)
        if (is_many := slight.sum(axis=1) >= 1).any():
            yield rows[is_many], "many values are missing"

    def _shift(self, column: int, kind: int) -> str:
        return shift_of(self.schema.features[column].name, kind)

    @property
    def usual_shares(self) -> dict[str, float]:
        """Name each watched shift, with the share of the rows that has it in training."""
        shares = self.limits.shares
        return {self._shift(*at): float(shares[at]) for at in zip(*np.nonzero(shares < 1), strict=True)}

    def excess(self, shifts: Mapping[str, int], rows: int) -> Counter[str]:
        """Keep the shifts that far more of some rows have than in training, and count the rows in excess."""
        found, groups = Counter[str](), rows / self.limits.group_rows[0]
        for name, share in self.usual_shares.items():
            count = shifts.get(name, 0)
            excess = rows if count == rows else round(count - rows * share)
            if excess > _LEAST_EXCESS * rows + 1:
                having = groups * count / rows
                if betainc(having, groups - having + 1, share) < _SIGNIFICANCE:  # the binomial's upper tail
                    found[name] = excess
        return found


@dataclass(frozen=True, eq=False)
class Domains(Domain):
    """The domains of several targets' models, in place of the first's own. A row is unfamiliar if it is so to any."""

    each: Sequence[Domain]

    def judge(self, aligned: Aligned) -> tuple[pa.Array, Counter[str]]:
        return any_unfamiliar([domain.judge(aligned) for domain in self.each])

    @property
    def usual_shares(self) -> dict[str, float]:
        return {name: share for domain in self.each for name, share in domain.usual_shares.items()}

    def excess(self, shifts: Mapping[str, int], rows: int) -> Counter[str]:
        return reduce(or_, (domain.excess(shifts, rows) for domain in self.each))


def any_unfamiliar(judged: Sequence[tuple[pa.Array, Counter[str]]]) -> tuple[pa.Array, Counter[str]]:
    """Join what several domains say of the same rows: every reason, and the highest count of each shift."""
    reasons, shifts = zip(*judged, strict=True)
    return any_reason(reasons), reduce(or_, shifts)


def any_reason(columns: Sequence[pa.Array]) -> pa.Array:
    """Make one column `unfamiliar` of several."""
    if len(columns) == 1:
        return columns[0]
    found: list[_Finding] = []
    for split in (pc.split_pattern(reasons, SEPARATOR) for reasons in columns):
        rows, texts = pc.list_parent_indices(split).to_numpy(), pc.list_flatten(split)
        turns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        found += [(rows[turns == turn], texts.filter(turns == turn)) for turn in np.unique(turns)]
    return _joined(found, len(columns[0]))


def shift_of(column: str, kind: int = 0) -> str:
    return f"{column!r} {SHIFTS[kind]} than in training"


def is_of_pictures(schema: Schema, view: View) -> bool:
    return schema.extractor is not None and not schema.is_column(schema.features[view.columns.start])


def count_causes(reasons: pa.ChunkedArray | pa.Array) -> Counter[str]:
    """Count the rows that have each cause, in a column `unfamiliar`."""
    found = Counter[str]()
    for reason, rows in count_values(reasons).items() if reasons.null_count < len(reasons) else ():
        found.update(dict.fromkeys(reason.split(SEPARATOR), rows))
    return found


def describe_causes(causes: Mapping[str, int]) -> str:
    listed = [
        f"{cause} ({counted(rows, 'row')})"
        for cause, rows in sorted(causes.items(), key=lambda each: (-each[1], each[0]))
    ]
    rest = [f"and {len(listed) - _CAUSES_NAMED:,} more"] * (len(listed) > _CAUSES_NAMED)
    return ", ".join(listed[:_CAUSES_NAMED] + rest)


def _gap(name: str, unseen: str | None) -> str:
    if unseen is None:
        return f"{name!r} is missing"
    return f"{name!r} {UNSEEN} {unseen[:_LONGEST_QUOTE]!r}"


def _dense_places(fitted: Preprocessor) -> np.ndarray:
    """Give each category's place among the dense columns, or -1."""
    return np.where(fitted.indicator < 0, -1, len(fitted.fill) + fitted.indicator)


def _joined(found: list[_Finding], rows: int) -> pa.Array:
    """Join each row's distinct reasons. Rows share few combinations, so each of those is spelt once."""
    if not found:
        return pa.nulls(rows, pa.string())
    codes, combinations = np.zeros(rows, np.int64), [tuple[str, ...]()]
    for own, reason in found:
        said = pa.repeat(reason, len(own)) if isinstance(reason, str) else reason
        encoded = said.dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        pairs, places = np.unique_inverse(codes[own] * len(texts) + encoded.indices.to_numpy())
        codes[own] = len(combinations) + places
        combinations += [(*combinations[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs]
    spelt = [SEPARATOR.join(sorted(set(each))) or None for each in combinations]
    return pa.array(spelt, pa.string()).take(codes)
