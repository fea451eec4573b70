"""Units: the connected components of all the evidence that rows belong together."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from distclass.members.folds import units_per_class
from distclass.messages import warn
from distclass.model.cases import Cases, Links, Target
from distclass.model.seen import Key

Kind = Literal["group", "identity", "hidden_key", "copies"]


@dataclass(frozen=True, eq=False)
class Evidence:
    kind: Kind
    name: str  # as a report says it
    codes: np.ndarray  # of each case. Those with the same belong together; -1 says nothing
    key: Key | None = None  # by which a model can know these patients again


def components(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Number the connected components of `count` nodes, given the two ends of each edge."""
    edges = coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(connected_components(edges, directed=False)[1], np.int32)


def is_shared(codes: np.ndarray) -> np.ndarray:
    """Mark the rows whose code another row has too."""
    return np.asarray((np.bincount(codes + 1)[codes + 1] > 1) & (codes >= 0))


class Units:
    """Takes evidence, the strongest first. `codes` numbers each case's unit, from 0 without gaps."""

    def __init__(self, cases: Cases, folds: int | None) -> None:
        """Rows that are only tested have no `folds`, and any units will do for their intervals."""
        self.codes = np.arange(len(cases.labels), dtype=np.int32)
        self.used: list[Evidence] = []
        self._labelled: list[Target | Cases] = [*cases.targets.values()] or [cases]
        self._folds = folds

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    def of_cases(self, cases: Cases, places: np.ndarray) -> "Units":
        """Start anew from the units of some of the cases."""
        own = Units(cases, self._folds)
        own.codes = np.unique_inverse(self.codes[places])[1].astype(np.int32)
        return own

    def joined(self, codes: np.ndarray) -> np.ndarray:
        """Number the units that there would be if rows with equal codes were linked too."""
        rows, count = np.flatnonzero(is_shared(codes)), self.count
        if not len(rows):
            return self.codes
        return components(count + int(codes.max()) + 1, self.codes[rows], count + codes[rows])[self.codes]

    def too_few(self, joined: np.ndarray) -> bool:
        return int(joined.max()) + 1 < min(self._folds or 0, self.count)

    def starved(self, joined: np.ndarray) -> dict[Any, np.ndarray]:
        """Mark the rows of each class that these units would leave in one, so that no fold could learn and test it."""
        found: dict[Any, np.ndarray] = {}
        for target in self._labelled if self._folds else ():
            labels, count = target.labels + 1, len(target.classes) + 1  # the first is no label
            before, after = (units_per_class(labels, each, count)[1:] for each in (self.codes, joined))
            for at in np.flatnonzero((after < 2) & (before > after)):
                found[target.classes[at]] = (target.labels == at) | found.get(target.classes[at], False)
        return found

    def add(self, evidence: Evidence) -> None:
        """Link whatever follows from it."""
        if (joined := self.joined(evidence.codes)).max() < self.codes.max():
            self.codes = joined
            self.used.append(evidence)

    def add_as_far_as_possible(self, evidence: Evidence) -> None:
        """Link what leaves enough units for the folds, and warn of the rest."""
        if (joined := self.joined(evidence.codes)).max() == self.codes.max():
            return
        if (spoilt := self._spoilt(joined)).any():
            codes = np.where(spoilt, -1, evidence.codes)
            codes = np.full_like(codes, -1) if self._spoilt(self.joined(codes)).any() else codes
            rows = np.count_nonzero(is_shared(evidence.codes) & (codes < 0))
            warn(
                f"{rows:,} rows belong together by {evidence.name}, but linking them would leave too few groups"
                f"{' for the folds' * bool(self._folds)}. They count as independent, so the figures may run high."
            )
            evidence = replace(evidence, codes=codes)
        self.add(evidence)

    def _spoilt(self, joined: np.ndarray) -> np.ndarray:
        """Mark the rows of units that folds cannot work with: too few, a class's only one, or most of the data."""
        is_giant = np.bincount(joined) > max(len(joined) / 2, np.bincount(self.codes).max())
        return np.asarray(
            np.any([is_giant[joined], *self.starved(joined).values()], axis=0) | self.too_few(joined)
        )

    def links(self, patient_key: str | None) -> Links:
        by_kind: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self.codes), bool))
        for each in self.used:
            by_kind[each.kind] |= is_shared(each.codes)
        return Links(
            {kind: int(rows.sum()) for kind, rows in by_kind.items()},
            {each.name: int(is_shared(each.codes).sum()) for each in self.used if each.kind != "group"},
            patient_key,
        )
