"""How close each kernel comes to this machine's float32 matrix product, on one core.

    python -m benchmarks.kernel_rates

A kernel is credited with the operations of the plain formula: two for each query, reference and feature. So one that
avoids work can pass 100%. SMO and C4.5 have no such formula: they wait on memory and on branches.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import fashion
from benchmarks.speed import timed
from distclass.kernels import knn, naive_bayes
from distclass.kernels.blas import single_threaded_blas
from distclass.kernels.moments import Moments
from distclass.kernels.svm.decide import decision_sums
from distclass.kernels.svm.functions import Kernel, Points

Work = tuple[str, int, Callable[[], Any]]  # a name, how many pairs of rows it compares, and the call


def searching(name: str, queries: np.ndarray, reference: np.ndarray, metric: str) -> Work:
    index = knn.ReferenceIndex.build(reference, metric, 10)
    return name, len(queries) * len(reference), lambda: knn.search(queries, reference, index, 10)


def kernels(X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> Iterator[Work]:
    random, rbf = np.random.default_rng(0), Kernel("rbf", 1 / X.shape[1])
    noise = random.standard_normal((len(X) + 1024, X.shape[1]), np.float32)
    yield searching("Euclidean kNN, noise", noise[:1024], noise[1024:], "euclidean")
    yield searching("Euclidean kNN", queries[:2048], X, "euclidean")
    yield searching("Manhattan kNN", queries[:512], X, "manhattan")

    points = Points.of(X[:4000], np.float32)
    squares = points.raw_squares
    yield (
        "RBF Gram matrix",
        4000**2,
        lambda: rbf.values(points.mutual_distances(), squares, squares, np.float32),
    )
    coefficients = random.standard_normal((8000, 9))
    yield (
        "SVM decision values",
        len(queries) * 8000,
        lambda: decision_sums(queries, X[:8000], y[:8000], rbf, coefficients, np.dtype(np.float32)),
    )

    levels = np.zeros(X.shape[1], np.int64)
    tables = naive_bayes.estimate(Moments.of(X, levels, y, 10), np.bincount(y), levels, 1e-9, 1)
    yield "naive Bayes posteriors", len(X) * 10, lambda: naive_bayes.posteriors(X, tables)


def main() -> None:
    X, y, queries, _ = fashion.standardised()

    def rate(pairs: int, work: Callable[[], Any]) -> float:
        return 2 * pairs * X.shape[1] / timed(work, float("inf"))[0] / 1e9

    with single_threaded_blas():
        out = np.empty((4000, 4000), np.float32)
        product = rate(out.size, lambda: np.matmul(queries[:4000], X[:4000].T, out=out))
        print(f"{'matrix product':26}{product:7.0f} GFLOP/s")
        for name, pairs, work in kernels(X, y, queries):
            found = rate(pairs, work)
            print(f"{name:26}{found:7.0f} GFLOP/s{found / product:7.0%}", flush=True)


if __name__ == "__main__":
    main()
