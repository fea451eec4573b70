"""The calls to LightGBM: one run of boosting, on one thread."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distclass.kernels.logistic.loss import probabilities
from distclass.members.protocol import Params

BINNED_CELLS = 2**22  # of the sample that places the bins' edges
HISTOGRAM_MB = 24
_NAMES = {
    "learning_rate": "learning_rate",
    "leaves": "num_leaves",
    "min_leaf": "min_data_in_leaf",
    "column_share": "feature_fraction",
    "bins": "max_bin",
    "smoothing": "path_smooth",
}


class Rows(NamedTuple):
    blocks: list[np.ndarray]
    labels: np.ndarray


class Task(NamedTuple):
    """What all runs on one table share."""

    levels: np.ndarray
    class_weights: np.ndarray
    seed: int


class Run:
    def __init__(self, rows: Rows, task: Task, params: Params) -> None:
        import lightgbm

        self._task, self._params, self._rounds = task, params, 0
        self._sizes: dict[int, int] = {}  # the rounds that the model had at each check
        n_classes = len(task.class_weights)
        settings = {theirs: params[ours] for ours, theirs in _NAMES.items()} | {
            "objective": "binary" if n_classes == 2 else "multiclass",
            "num_class": 1 if n_classes == 2 else n_classes,
            # A leaf of a rare class has next to no curvature, and its Newton step would be huge.
            "max_delta_step": 1 / params["learning_rate"],
            "extra_trees": False,
            "min_data_in_bin": 1,
            "bin_construct_sample_cnt": int(np.clip(BINNED_CELLS // len(task.levels), 200, 200_000)),
            "histogram_pool_size": HISTOGRAM_MB,
            "feature_pre_filter": False,
            "seed": task.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,  # else LightGBM chooses by timing
            "num_threads": 1,
            "verbosity": -1,
        }
        data = lightgbm.Dataset(
            rows.blocks,
            rows.labels,
            weight=task.class_weights[rows.labels],
            categorical_feature=np.flatnonzero(task.levels).tolist(),
            params=settings,
        )
        self._booster = lightgbm.Booster(settings, data)

    def _grow_to(self, rounds: int) -> int:
        """Count the rounds that the model has by then: one that finds no split adds nothing."""
        share = self._params["random_share"]
        for done in range(self._rounds, rounds):
            is_random = int((done + 1) * share) > int(done * share)
            if is_random != self._booster.params["extra_trees"]:
                # A reset starts the random thresholds again from their seed.
                seed = int(np.random.default_rng([self._task.seed, done]).integers(2**30))
                self._booster.reset_parameter({"extra_trees": is_random, "extra_seed": seed})
            self._booster.update()
        self._rounds = rounds
        return self._booster.current_iteration()

    def answers(self, held_out: list[np.ndarray], checks: Sequence[int]) -> Iterator[np.ndarray]:
        """Grow to each number of rounds in turn, and give the memberships of these blocks."""
        scores, known = np.zeros(()), 0
        for rounds in checks:
            if (size := self._grow_to(rounds)) > known:
                new = {"start_iteration": known, "num_iteration": size - known}
                scores = scores + np.vstack([_scores(self._booster, block, **new) for block in held_out])
            known = self._sizes[rounds] = size
            yield probabilities(scores)

    def text(self, rounds: int) -> np.ndarray:
        """LightGBM's text model, of so many rounds, as bytes, without its record of the settings."""
        size = self._sizes.get(rounds) or self._grow_to(rounds)
        trees = self._booster.model_to_string(size).partition("\nfeature_importances:")[0]
        return np.frombuffer(trees.encode(), np.uint8)


def _scores(booster: Any, block: np.ndarray, **rounds: int) -> np.ndarray:
    """Logits as rows × classes; with two classes, for the second alone."""
    if not len(block):
        return np.empty((0, booster.num_model_per_iteration()))
    return np.reshape(booster.predict(block, raw_score=True, num_threads=1, **rounds), (len(block), -1))
