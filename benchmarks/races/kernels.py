"""Kernels beside a float32 matrix product of as many operations, on one core.

A kernel is credited with the operations of the plain formula: two for each query, reference and feature. So one that
avoids work can pass 1. SMO and trees have no such formula: they wait on memory and on branches.
No answers are compared here: the races of the members do that.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import fashion
from benchmarks.races.race import Peer, Race, Timed
from distclass.kernels import knn, naive_bayes
from distclass.kernels.blas import single_threaded_blas
from distclass.kernels.moments import Moments
from distclass.kernels.svm.decide import Support, decision_sums
from distclass.kernels.svm.functions import Kernel, Points


def product(pairs: int) -> Timed:
    X, _, queries, _ = fashion.standardised()
    out = np.ones((4000, 4000), np.float32)
    started = time.perf_counter()
    np.matmul(queries[:4000], X[:4000].T, out=out)
    return Timed((time.perf_counter() - started) * pairs / out.size, None)


def race(name: str, pairs: int, work: Callable[[], Any], target: float | None = None) -> Race:
    return Race(f"kernel, {name}", work, [Peer("the matrix product", partial(product, pairs), target)])


def searching(name: str, queries: np.ndarray, reference: np.ndarray, metric: str) -> Race:
    index = knn.ReferenceIndex.build(reference, metric, 10)
    return race(name, len(queries) * len(reference), partial(knn.search, queries, reference, index, 10))


def kernels(_: Path) -> Iterator[Race]:
    X, y, queries, _labels = fashion.standardised()
    random, rbf = np.random.default_rng(0), Kernel("rbf", 1 / X.shape[1])
    noise = random.standard_normal((len(X) + 1024, X.shape[1]), np.float32)
    points, coefficients = Points.of(X[:4000], np.float32), random.standard_normal((8000, 9))
    squares, levels = points.raw_squares, np.zeros(X.shape[1], np.int64)
    tables = naive_bayes.estimate(Moments.of(X, levels, y, 10), np.bincount(y), levels, 1e-9, 1)
    with single_threaded_blas():
        yield searching("Euclidean kNN", queries[:2048], X, "euclidean")
        yield searching("kNN on noise", noise[:1024], noise[1024:], "euclidean")
        yield searching("Manhattan kNN", queries[:512], X, "manhattan")
        yield race(
            "RBF Gram matrix",
            4000**2,
            lambda: rbf.values(points.mutual_distances(), squares, squares, np.float32),
        )
        yield race(
            "SVM decision values",
            len(queries) * 8000,
            lambda: decision_sums(
                queries, Support.of(X[:8000], y[:8000], np.dtype(np.float32)), rbf, coefficients
            ),
        )
        yield race("naive Bayes posteriors", len(X) * 10, partial(naive_bayes.posteriors, X, tables), 0.35)


RACES = (kernels,)
