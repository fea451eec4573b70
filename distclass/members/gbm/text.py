"""Reads LightGBM's text model, so that scoring needs neither the library nor its walk down each tree."""

import re
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from distclass.compute.matrix import edges_of
from distclass.errors import InputError
from distclass.kernels.gbm import MISSING, Trees, raw_scores
from distclass.kernels.logistic.loss import probabilities
from distclass.store.cache import cache

# The bits of a split's `decision_type`. Where training met no missing value, one counts as 0.
_CATEGORICAL, _MISSING_LEFT, _ZERO_IS_MISSING, _MET_MISSING = 1, 2, 4, 8
_DAMAGED = "The model's gbm trees cannot be read ({}). Restore the model from a copy, or train it again."


@dataclass(frozen=True)
class Booster:
    trees: Trees
    outputs: int  # with two classes, the second alone has trees
    gains: np.ndarray  # for each column, how far its splits lowered the training loss

    @staticmethod
    def of(text: np.ndarray) -> "Booster":
        def load() -> Booster:
            try:
                return _parsed(text.tobytes().decode())
            except (ValueError, IndexError, OverflowError) as error:
                raise InputError(_DAMAGED.format(error)) from error

        return cache.get(blake2b(text.data).digest(), load, lambda _: text.nbytes)

    def memberships(self, block: np.ndarray) -> np.ndarray:
        if block.shape[1] != len(self.gains):
            raise InputError(_DAMAGED.format(f"they take {len(self.gains):,} columns"))
        return probabilities(raw_scores(self.trees, block, self.outputs))


def _parsed(text: str) -> Booster:
    """The kernel checks no index, so each is checked here."""

    def numbers(key: str, dtype: type = np.int64, count: int | None = None) -> np.ndarray:
        found: np.ndarray = np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)
        _require(count in (None, len(found)), key)
        return found

    [outputs], [last_column] = numbers("num_tree_per_iteration"), numbers("max_feature_idx")
    splits = numbers("num_leaves") - 1
    _require(
        "\nend of trees" in text and outputs > 0 and 0 <= splits.min() <= splits.max() < MISSING, "trees"
    )
    total, split_edges = int(splits.sum()), edges_of(splits)
    feature, kind, left = (
        numbers(key, count=total) for key in ("split_feature", "decision_type", "left_child")
    )
    threshold, is_set = numbers("threshold", np.float64, total), kind & _CATEGORICAL > 0
    _require(((feature >= 0) & (feature <= last_column)).all(), "split_feature")
    _require(not (kind & _ZERO_IS_MISSING).any(), "decision_type")
    columns, column = np.unique_inverse(feature)
    is_category = np.bincount(column, is_set, len(columns)) > 0
    _require((is_category[column] == is_set).all(), "decision_type")
    cuts, rank = np.unique(np.column_stack([column, threshold]), axis=0, return_inverse=True)
    cut_edges = np.searchsorted(cuts[:, 0], np.arange(len(columns) + 1))
    # A tree's boundaries rise from 0, one step for each of its sets. Words of 32 bits are read as two of 16.
    steps, word_counts = np.diff(numbers("cat_boundaries")), np.zeros(total, np.int64)
    word_counts[is_set] = 2 * steps[steps > 0]
    trees = Trees(
        columns=columns,
        is_category=is_category,
        cut_edges=cut_edges,
        cuts=cuts[:, 1].copy(),
        split_edges=split_edges,
        column=column,
        leaf=_leftmost_leaves(left, splits),
        last_left=rank - cut_edges[column],
        missing_left=np.where(kind & _MET_MISSING, kind & _MISSING_LEFT > 0, threshold >= 0),
        word_edges=edges_of(word_counts),
        words=numbers("cat_threshold", np.uint32, word_counts.sum() // 2).astype("<u4").view("<u2"),
        values=numbers("leaf_value", np.float64, total + len(splits)),
    )
    gains = np.bincount(feature, numbers("split_gain", np.float64, total), last_column + 1)
    return Booster(trees, int(outputs), gains)


def _leftmost_leaves(left: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """A child is a later split of the same tree, or ~ a leaf that exists by then."""
    first, size = np.repeat(edges_of(splits)[:-1], splits), np.repeat(splits, splits)
    own = np.arange(len(left)) - first
    _require(np.where(left < 0, ~left <= own, (left > own) & (left < size)).all(), "left_child")
    while (inner := left >= 0).any():
        left[inner] = left[first[inner] + left[inner]]
    return (~left).astype(np.uint16)


def _require(holds: bool | np.bool_, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} does not fit")
