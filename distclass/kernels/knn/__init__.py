"""Exact nearest neighbours: cheap lower bounds shortlist, and direct float64 differences decide."""

from distclass.kernels.knn.search import Neighbours, ReferenceIndex, merge_neighbours, search, working_bytes
from distclass.kernels.knn.vote import memberships

__all__ = ["Neighbours", "ReferenceIndex", "memberships", "merge_neighbours", "search", "working_bytes"]
