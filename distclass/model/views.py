"""Several views in one model: the names of their members, and the fusion of those views that a row has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from distclass.kernels.fusion import Fusion
from distclass.members import MEMBERS
from distclass.members.foreign import Foreign
from distclass.members.protocol import Member
from distclass.members.wrapped import Wrapped
from distclass.store.schema import Schema, described_views

Views = tuple[str, ...]  # some views, in the model's order


def member_name(view: str, kind: str) -> str:
    return f"{view}.{kind}" if view else kind


def view_of(member: str) -> str:
    return member.rpartition(".")[0]


def kind_of(member: str) -> type[Member]:
    return Wrapped if member == Wrapped.name else MEMBERS.get(member.rpartition(".")[2], Foreign)


def is_present(table: np.ndarray) -> np.ndarray:
    """Tell for each row of a view whether it has any value."""
    return ~np.isnan(table).all(axis=1)


def slowest_views(schema: Schema) -> list[str]:
    """List the views of pictures, the slowest to extract first: the larger network's, and a region before the whole."""
    costs = {
        name: (each.get("network", {}).get("memory", 0), "region" in each)
        for name, each in described_views(schema.extractor).items()
    }
    return sorted(
        (view.name for view in schema.views if view.name in costs), key=costs.__getitem__, reverse=True
    )


def subsets(views: Sequence[str]) -> list[Views]:
    """List the sets of views that get a fusion, largest first. Of up to five views, that is every set."""
    sizes = [size for size in range(len(views), 0, -1) if min(size, len(views) - size) <= 2]
    return [chosen for size in sizes for chosen in combinations(views, size)]


@dataclass(frozen=True)
class Fusions:
    """A row that lacks a view is answered as by a model that never had it."""

    members: list[str]
    by_views: dict[Views, Fusion]  # as `subsets` lists them
    unabridged: "Fusions | None" = None  # of every member, where `evaluate --lean` has views to compare

    @classmethod
    def of(
        cls, members: list[str], fits: Mapping[Views, Any], unabridged: "Fusions | None" = None
    ) -> "Fusions":
        return cls(members, {views: fit.fusion for views, fit in fits.items()}, unabridged)

    @property
    def whole(self) -> Fusion:
        return next(iter(self.by_views.values()))

    def posteriors(
        self, memberships: Mapping[str, np.ndarray], present: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """`present` says which rows have each view. Without it all do."""
        if Wrapped.name in memberships:
            return memberships[Wrapped.name]
        if all(rows.all() for rows in present.values()):
            return self.whole.posteriors([memberships[name] for name in self.members])
        left = np.ones(len(memberships[self.members[0]]), bool)
        found = np.tile(self.whole.prior, (len(left), 1))
        for views, fusion in self.by_views.items():
            if (rows := left & np.all([present[view] for view in views], axis=0)).any():
                own = [memberships[name][rows] for name in self.members if view_of(name) in views]
                found[rows], left = fusion.posteriors(own), left & ~rows
        return found
