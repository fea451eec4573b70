"""`--per-group`: the posteriors and the true class of a patient or other group, from those of its rows."""

from dataclasses import dataclass

import numpy as np

from distclass.errors import InputError
from distclass.inputs.reader import Reader
from distclass.messages import warn
from distclass.model.decision import Decision
from distclass.model.rules import is_among, score_of
from distclass.store.feature_store import Dataset


@dataclass(frozen=True)
class GroupRule:
    """Its methods take each row's group as a code from 0, and answer for each group."""

    name: str
    decision: Decision

    def posteriors(self, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Rows that have no prediction are NaN, and take no part. A group with only such rows is NaN."""
        found = np.full((groups.max(initial=-1) + 1, rows.shape[1]), np.nan)
        scored = ~np.isnan(rows[:, 0])
        groups, rows = groups[scored], rows[scored]
        # Both sorts are stable: sums run in input order, and the first of equally urgent rows wins.
        order = np.lexsort((groups,) if self.name == "mean" else (-self._urgency(rows), groups))
        present, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        if self.name == "max":
            found[present] = rows[order[starts]]
        elif len(rows):
            found[present] = np.add.reduceat(rows[order], starts) / sizes[:, None]
        return found

    def truth(self, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Positive if any row is; else the highest ordinal class; else the commonest. -1 is not known."""
        found = np.full(groups.max(initial=-1) + 1, -1)
        group, label, count = _labels_by_group(groups, labels)
        order = np.lexsort(
            (-label if self.decision.ordinal else -count, ~is_among(label, self.decision.positive), group)
        )
        present, firsts = np.unique(group[order], return_index=True)
        found[present] = label[order[firsts]]
        return found

    def _urgency(self, rows: np.ndarray) -> np.ndarray:
        if self.decision.positive is not None:
            return score_of(rows, self.decision.positive)
        return rows[:, -1] if self.decision.ordinal else rows.max(axis=1)


def check_groups(name: str, fitted: str | None, dataset: Dataset | Reader, key: str | None) -> None:
    """Check that the data has groups, or a `key` that states its patients. A rule so `fitted` needs neither."""
    if dataset.grouped_by is None and key is None:
        cure = "Name their column with --group (from Python, or pass groups=)."
        if name != fitted:
            raise InputError(f"--per-group {name} needs groups, and {dataset.name!r} has none. {cure}")
        warn(
            f"The model's decision rule was fitted for groups (--per-group {name}), and {dataset.name!r} has "
            f"none, so each row counts as a group of its own. {cure}"
        )


def mixed_groups(groups: np.ndarray, labels: np.ndarray) -> int:
    """How many groups have rows whose known labels disagree."""
    return int((np.bincount(_labels_by_group(groups, labels)[0]) > 1).sum())


def _labels_by_group(groups: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair of a group and a known label that occurs, ascending, and in how many rows."""
    known, width = labels >= 0, int(labels.max(initial=0)) + 1
    pairs, counts = np.unique(groups[known].astype(np.int64) * width + labels[known], return_counts=True)
    return pairs // width, pairs % width, counts
