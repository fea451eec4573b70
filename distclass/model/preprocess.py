"""Imputation, encoding and scaling. They are fitted on block statistics and see no labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import Mapped, Matrix
from distclass.compute.plan import logical_blocks
from distclass.compute.runner import Runner
from distclass.errors import InputError
from distclass.kernels.dense import LARGEST_SCALED, LARGEST_VALUE, scale_columns
from distclass.kernels.jit import starts_of
from distclass.kernels.moments import Moments, category_places
from distclass.store.schema import Schema

MAX_INDICATORS = 256  # one-hot columns for one feature; its rarer categories count as missing
_SHARING_A_RANGE, _NEARLY_CONSTANT = 0.75, 0.1  # of the columns; of their median standard deviation


def working_dtype(dtype: np.dtype) -> np.dtype:
    """float32 for whatever it holds exactly, such as pixels; else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_table(matrix: Matrix) -> Matrix:
    dtype = working_dtype(matrix.dtype)
    return matrix if dtype == matrix.dtype else Mapped(matrix, "to-float", _as_float, matrix.width, dtype)


def read_rows(runner: Runner, matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    """Bring a few rows to the client."""
    graph = Graph()
    return np.asarray(runner.compute(graph, [as_table(matrix).take(graph, rows)])[0])


@dataclass(frozen=True)
class Survey:
    """What one pass over the rows finds."""

    moments: Moments
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, block: np.ndarray, levels: np.ndarray) -> "Survey":
        lowest, highest = (np.asarray(pick.reduce(block, axis=0), np.float64) for pick in (np.fmin, np.fmax))
        return cls(Moments.of(block, levels, np.zeros(len(block), np.int64), 1), lowest, highest)

    @staticmethod
    def merge(parts: list["Survey"]) -> "Survey":
        with np.errstate(invalid="ignore", over="ignore"):  # from values that `Preprocessor.fit` then refuses
            moments = sum((part.moments for part in parts[1:]), parts[0].moments)
        lowest = np.fmin.reduce([part.lowest for part in parts])
        return Survey(moments, lowest, np.fmax.reduce([part.highest for part in parts]))


def survey(graph: Graph, table: Matrix, levels: np.ndarray) -> Node:
    shared = graph.constant("levels", levels)
    blocks = logical_blocks(table.rows, table.width)
    parts = [graph.add("survey", Survey.of, table.take(graph, block), shared) for block in blocks]
    return graph.reduce("survey-merge", Survey.merge, parts)


def suitable_scale(found: Survey, levels: np.ndarray) -> str:
    """Columns that share one range are comparable as they are: standardising would inflate the nearly constant."""
    varying = (levels == 0) & (found.highest > found.lowest)
    if not varying.any():
        return "standard"
    ranges = np.column_stack([found.lowest, found.highest])[varying]
    shared = np.unique(ranges, axis=0, return_counts=True)[1].max() >= _SHARING_A_RANGE * len(ranges)
    variances = found.moments.variance[0, varying]
    return "minmax" if shared and variances.min() < _NEARLY_CONSTANT**2 * np.median(variances) else "standard"


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Turns table rows into dense ones: the numeric columns first, then the indicators of categories."""

    levels: np.ndarray
    centre: np.ndarray  # for each numeric column; a value becomes (x − centre) / divisor
    divisor: np.ndarray
    fill: np.ndarray  # the mean, which stands in for a missing value
    indicator: np.ndarray  # for each category, its place among the indicator columns, or -1
    variance: np.ndarray  # of each dense column, over the training rows

    @classmethod
    def fit(cls, found: Survey, rows: int, schema: Schema, scale: str) -> "Preprocessor":
        levels = np.array(schema.levels, np.int64)
        _refuse_extremes(found, schema, LARGEST_SCALED if scale == "none" else LARGEST_VALUE)
        numeric = levels == 0
        mean, variance = found.moments.mean[0, numeric], found.moments.variance[0, numeric]
        lowest, highest = np.nan_to_num(found.lowest[numeric]), np.nan_to_num(found.highest[numeric])
        centre, divisor = {
            "standard": (mean, np.sqrt(variance)),
            "minmax": ((lowest + highest) / 2, (highest - lowest) / 2),
            "none": (np.zeros_like(mean), np.ones_like(mean)),
        }[scale]
        divisor = np.where(divisor > 0, divisor, 1.0)
        counts = found.moments.categories[0]
        encoded = _commonest_categories(counts, levels)
        if not found.moments.count.any():
            raise InputError(
                "Every feature is empty in the training rows, so there is nothing to learn from."
            )
        share = counts[encoded] / rows
        variances = np.concatenate([variance / divisor / divisor, share * (1 - share)])
        return cls(levels, centre, divisor, mean, np.where(encoded, np.cumsum(encoded) - 1, -1), variances)

    @classmethod
    def assumed(cls, schema: Schema) -> "Preprocessor":
        """One of the right shape, for a plan that reads no rows."""
        ones = np.ones((1, len(schema.features)))
        moments = Moments(ones, ones, ones, np.ones((1, sum(schema.levels))))
        return cls.fit(Survey(moments, ones[0], ones[0]), 2, schema, "standard")

    @property
    def width(self) -> int:
        return len(self.variance)

    @property
    def spread(self) -> float:
        return float(self.variance.sum())

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviation of each numeric column, before scaling."""
        return np.asarray(np.sqrt(self.variance[: len(self.fill)]) * self.divisor)

    @cached_property
    def standardising(self) -> np.ndarray:
        """Each table column's mean and inverse standard deviation. Categories and constants have 0 for the second."""
        found, deviation = np.zeros((2, len(self.levels))), self.deviation
        found[:, self._numeric] = self.fill, 1 / np.where(deviation > 1e-100, deviation, np.inf)
        return found

    @cached_property
    def _numeric(self) -> np.ndarray:
        return np.flatnonzero(self.levels == 0)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        dense = np.zeros((len(table), self.width), table.dtype)
        numbers = table if len(self._numeric) == table.shape[1] else table[:, self._numeric]
        scale_columns(numbers, self.fill, self.centre, self.divisor, dense)
        rows, places = category_places(table, self.levels)
        columns = self.indicator[places]
        dense[rows[columns >= 0], len(self._numeric) + columns[columns >= 0]] = 1
        return dense

    def dense(self, table: Matrix) -> Matrix:
        return Mapped(table, "preprocess", self, self.width, table.dtype)


def _as_float(block: np.ndarray) -> np.ndarray:
    return block.astype(working_dtype(block.dtype))


def _commonest_categories(counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    encoded = counts > 0
    for start, size in zip(starts_of(levels), levels, strict=True):
        if size > MAX_INDICATORS:
            encoded[start + np.argsort(-counts[start : start + size], kind="stable")[MAX_INDICATORS:]] = False
    return encoded


def _refuse_extremes(found: Survey, schema: Schema, limit: float) -> None:
    for values in (found.lowest, found.highest):
        for column in np.flatnonzero(np.abs(values) > limit):
            cure = (
                "Leave such cells empty"
                if abs(values[column]) > LARGEST_VALUE
                else "Use --set scale=standard"
            )
            raise InputError(
                f"Column {schema.names[column]!r} holds {values[column]:g}, which is too large to compute with. "
                f"{cure}, or leave the column out with --drop."
            )
