"""The memory and rough time of the SVM's tasks: what they are cut to, and what is refused."""

from math import isqrt

import numpy as np

from distclass.compute.matrix import Matrix
from distclass.compute.plan import MB
from distclass.errors import InputError
from distclass.members.protocol import TrainingSet
from distclass.members.svm.grid import Path

MAX_CLASSES = 200
WHOLE_GRAM_FOR_ONE_FIT = 2000  # rows; past this, a single fit is faster from just the rows that it needs
_GRAM_BYTES_PER_CELL = 10  # distances, kernel values and the solver's compact copy
_SUPPORT_BLOCK_BYTES = 32 * MB
_TILE_CELLS, _BYTES_A_TILE_CELL = 2**22, 24  # products, distances and kernel values
_SECONDS_PER_CELL = 1e-9  # of a pair's Gram matrix, for one solve
_SECONDS_A_PAIR = 8e-4


def whole_gram_rows(data: TrainingSet) -> int:
    """The largest pair whose Gram matrix the search holds whole."""
    return isqrt(int(0.7 * data.budget.task_memory) // _GRAM_BYTES_PER_CELL)


def is_shared_whole(data: TrainingSet) -> bool:
    return data.dense.nbytes <= 0.4 * data.budget.task_memory


def cache_bytes(data: TrainingSet) -> int:
    """For kernel rows: what the pair's own rows leave free."""
    memory = data.budget.task_memory
    return int(np.clip(0.8 * memory - _pair_bytes(data), memory / 8, memory / 2))


def support_block_rows(support: Matrix) -> int:
    return max(1, _SUPPORT_BLOCK_BYTES // support.row_bytes)


def scoring_bytes(support: Matrix) -> int:
    rows = min(support.rows, support_block_rows(support))
    return rows * (3 * support.row_bytes + 8 * support.width) + _tile_bytes(256, rows) + 2**13 * support.width


def grid_bytes(data: TrainingSet, grid: list[Path]) -> int:
    pair = _pair_size(data)
    gram = _GRAM_BYTES_PER_CELL * pair**2 if pair <= whole_gram_rows(data) else cache_bytes(data)
    solving = data.dense.nbytes + 3 * _pair_bytes(data) + gram + _tile_bytes(1024, min(pair, 4096))
    return max(solving, _judging_bytes(data, grid)) + _solution_bytes(data, grid)


def fit_bytes(data: TrainingSet) -> int:
    pair = _pair_size(data)
    gram = (
        _GRAM_BYTES_PER_CELL * pair**2
        if pair <= WHOLE_GRAM_FOR_ONE_FIT
        else min(4 * pair**2, cache_bytes(data))
    )
    shared = data.dense.nbytes if data.n_classes > 2 and is_shared_whole(data) else 0
    solutions = 32 * data.dense.rows * data.n_classes
    return shared + 2 * _pair_bytes(data) + gram + _tile_bytes(512, pair) + solutions


def grid_seconds(data: TrainingSet, grid: list[Path]) -> float:
    solves = (
        data.n_folds * _settings(grid) * (_SECONDS_PER_CELL * _pair_cells(data) + 5e-5 * data.n_classes**2)
    )
    calibration = _pairs(data) * (_SECONDS_A_PAIR + 1.5e-7 * data.dense.rows)
    return solves + calibration + data.dense.rows**2 * (6e-11 * data.dense.width + 3e-9 * len(grid))


def fit_seconds(data: TrainingSet) -> float:
    return _pairs(data) * _SECONDS_A_PAIR + _pair_cells(data) * (
        2 * _SECONDS_PER_CELL + 1e-11 * data.dense.width
    )


def overrun_seconds(data: TrainingSet) -> float:
    """What a fit takes more on noisy labels, where most rows are support vectors and few stay in the cache."""
    return _pair_cells(data) * _SECONDS_PER_CELL * _pair_size(data) / 1500


def scoring_seconds(support: float, width: int, pairs: float) -> float:
    """Of one row."""
    return support * (3e-11 * width + 3e-9) + 8e-8 * pairs + 5e-7


def require_room_to_search(data: TrainingSet, grid: list[Path]) -> None:
    if data.n_classes > MAX_CLASSES:
        raise InputError(
            f"The SVM takes at most {MAX_CLASSES} classes, and there are {data.n_classes:,}. Leave it out of --members."
        )
    what = f"Searching {_settings(grid):,} SVM settings on {data.dense.rows:,} rows"
    needed = max(_judging_bytes(data, grid), _solution_bytes(data, grid))
    data.budget.require(needed, what, "search fewer values, or lower tune_rows")


def require_room_to_fit(data: TrainingSet) -> None:
    what = f"The SVM's largest pair of classes ({_pair_size(data):,} rows)"
    data.budget.require(2 * _pair_bytes(data), what, "lower svm.max_rows")


def _judging_bytes(data: TrainingSet, grid: list[Path]) -> int:
    """Scoring the held-out rows, or calibrating on their decision values."""
    rows, classes = data.dense.rows, data.n_classes
    machines = 12 * rows * (classes - 1) * _settings(grid)
    sums = _tile_bytes(256, max(rows, classes**2 * max(len(path.costs) for path in grid)))
    return max(4 * data.dense.nbytes + machines + sums, 8 * rows * classes**2 + _tile_bytes(rows, classes**2))


def _solution_bytes(data: TrainingSet, grid: list[Path]) -> int:
    """Of all pairs, settings and folds, were every row a support vector."""
    return 5 * data.dense.rows * (data.n_classes - 1) * (data.n_folds - 1) * _settings(grid)


def _settings(grid: list[Path]) -> int:
    return sum(len(path.costs) for path in grid)


def _tile_bytes(down: int, across: int) -> int:
    return _BYTES_A_TILE_CELL * min(_TILE_CELLS, down * across)


def _pairs(data: TrainingSet) -> int:
    return data.n_classes * (data.n_classes - 1) // 2


def _pair_size(data: TrainingSet) -> int:
    return int(np.sort(np.bincount(data.labels))[-2:].sum())


def _pair_bytes(data: TrainingSet) -> int:
    return _pair_size(data) * data.dense.row_bytes


def _pair_cells(data: TrainingSet) -> float:
    """The cells of all pairs' Gram matrices."""
    sizes = np.bincount(data.labels).astype(float)
    return float((len(sizes) - 2) * (sizes**2).sum() + sizes.sum() ** 2)
