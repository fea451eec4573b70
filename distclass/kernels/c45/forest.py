"""Trees as they are stored.

The nodes of each tree lie breadth first, so a node's children follow from the numbers of branches before
it. With no pointers stored, no damage can make a cycle or a shared subtree.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_TYPES = {"vote": np.float64, "threshold": np.float64, "class_weight": np.float64}  # the rest are int32


class Forest(NamedTuple):
    shape: np.ndarray  # the numbers of features and classes
    # For each tree:
    tree_size: np.ndarray
    vote: np.ndarray
    # For each node:
    feature: np.ndarray  # −1 at a leaf
    threshold: np.ndarray  # values up to it take the first branch; NaN at a leaf or a test of categories
    branches: np.ndarray  # 0 at a leaf
    class_count: np.ndarray  # how many classes its training rows have
    # For each such class of each node:
    class_index: np.ndarray
    class_weight: np.ndarray

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Forest":
        """With the types that the kernels are compiled for."""
        return cls(*(np.array(arrays[name], _TYPES.get(name, np.int32)) for name in cls._fields))

    @classmethod
    def joined(cls, forests: Sequence["Forest"]) -> "Forest":
        return cls(forests[0].shape, *map(np.concatenate, list(zip(*forests, strict=True))[1:]))

    @property
    def roots(self) -> np.ndarray:
        return np.cumsum(self.tree_size, dtype=np.int64) - self.tree_size

    @property
    def first_child(self) -> np.ndarray:
        roots_so_far = np.repeat(np.arange(1, len(self.tree_size) + 1), self.tree_size)
        return np.cumsum(self.branches, dtype=np.int64) - self.branches + roots_so_far

    @property
    def class_edges(self) -> np.ndarray:
        """Node i's classes lie from edge i to edge i + 1."""
        return np.concatenate([[0], np.cumsum(self.class_count, dtype=np.int64)])

    def is_sound(self) -> bool:
        """Whether scoring stays within the arrays, ends, and gives finite memberships."""
        return self._lengths_agree() and self._values_in_range() and self._trees_close()

    def _lengths_agree(self) -> bool:
        by_node = (self.feature, self.threshold, self.branches, self.class_count)
        return (
            all(array.ndim == 1 for array in self)
            and len(self.shape) == 2
            and len(self.vote) == len(self.tree_size) > 0
            and all(len(array) == self.tree_size.sum() for array in by_node)
            and len(self.class_index) == len(self.class_weight) == self.class_count.sum()
        )

    def _values_in_range(self) -> bool:
        width, n_classes = self.shape
        tested = self.feature[self.branches != 0]
        return bool(
            n_classes > 0
            and self.tree_size.min() > 0
            and min(self.branches.min(), self.class_count.min()) >= 0
            and ((tested >= 0) & (tested < width)).all()
            and (self.branches[~np.isnan(self.threshold)] == 2).all()
            and ((self.class_index >= 0) & (self.class_index < n_classes)).all()
            and all(((array > 0) & (array < np.inf)).all() for array in (self.vote, self.class_weight))
        )

    def _trees_close(self) -> bool:
        children = np.add.reduceat(self.branches, self.roots, dtype=np.int64)
        follow = self.first_child > np.arange(len(self.branches))
        return bool((children == self.tree_size - 1).all() and follow.all())
