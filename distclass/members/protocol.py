"""What a member is given, what it hands back, and the three graphs that it builds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from distclass.compute.graph import Graph, Node, inline
from distclass.compute.matrix import Matrix
from distclass.compute.plan import Budget, Cost, logical_blocks
from distclass.kernels.classes import likeliest
from distclass.kernels.moments import Moments
from distclass.members.folds import stratified_sample
from distclass.messages import note
from distclass.options.settings import Section
from distclass.store.schema import Schema

Params = dict[str, Any]  # plain JSON values
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """Which class and fold each row has."""

    labels: np.ndarray
    folds: np.ndarray
    class_weights: np.ndarray

    @cached_property
    def rows_of(self) -> list[np.ndarray]:
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.labels, minlength=len(self.class_weights)))[:-1])

    def pair_rows(self, pair: tuple[int, int]) -> np.ndarray:
        return np.sort(np.concatenate([self.rows_of[label] for label in pair]))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    table: Matrix  # float32 or float64, as in the source: NaN is missing, a category is its code
    dense: Matrix  # the same rows imputed, one-hot encoded and scaled
    levels: np.ndarray  # for each column of `table`: its number of categories, or 0 if it is numeric
    spread: float  # the summed variance of the columns of `dense`
    labels: np.ndarray  # int32 positions among the classes; every class has a row
    class_weights: np.ndarray  # for each class, the weight of one of its rows
    groups: np.ndarray | None  # int32 codes
    folds: np.ndarray  # int32: the fold in which each row is held out; all 0 in a set that is only fitted
    seed: int
    budget: Budget
    origin: np.ndarray | None = None  # in a sample: where each row is in the whole set
    held_out: "TrainingSet | None" = None  # other rows, on which the fusion will judge the fitted members

    @property
    def n_classes(self) -> int:
        return len(self.class_weights)

    @cached_property
    def n_folds(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def class_rows(self) -> np.ndarray:
        """The number of rows, as folds × classes."""
        cells = self.folds * self.n_classes + self.labels
        return np.bincount(cells, minlength=self.n_folds * self.n_classes).reshape(-1, self.n_classes)

    @cached_property
    def blocks(self) -> list[range]:
        """Fixed logical blocks: reduce statistics over these, and the cluster cannot change the result."""
        return logical_blocks(self.table.rows, self.dense.width)

    @property
    def block_bytes(self) -> int:
        """Of the largest logical block of `table`."""
        return max(map(len, self.blocks)) * self.table.row_bytes

    def layout(self, graph: Graph, member: str) -> Node:
        """Give the rows' `Layout`, which a graph holds once for each member."""
        layout = Layout(self.labels, self.folds, self.class_weights)
        return graph.once((self, member, "layout"), lambda: graph.constant(f"{member}-layout", layout))

    def at_most(self, rows: int, key: str) -> "TrainingSet":
        """A stratified, grouped sample, announced, if there are more rows than the setting `key` allows."""
        if rows >= len(self.labels):
            return self
        kept = stratified_sample(self.labels, self.groups, rows, self.seed)
        member = key.partition(".")[0]
        note(f"{member} is fitted on a sample of {len(kept):,} of the {len(self.labels):,} rows ({key}).")
        return self.select(kept)

    def select(self, rows: np.ndarray) -> "TrainingSet":
        return replace(
            self,
            table=self.table.select(rows),
            dense=self.dense.select(rows),
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            folds=self.folds[rows],
            origin=rows if self.origin is None else self.origin[rows],
            held_out=None,
        )


@dataclass(frozen=True)
class Tuned:
    """The winner of a member's search."""

    params: Params
    cv_accuracy: float = float("nan")  # weighted by class, over the out-of-fold answers
    memberships: np.ndarray | None = None  # rows × classes, out of fold
    grid: list[dict[str, Any]] = field(default_factory=list)  # {params, cv_accuracy} for all that was tried
    learnt: Arrays = field(default_factory=dict)  # what the final fit needs from the folds
    warnings: tuple[str, ...] = ()  # tasks cannot talk to the user, so the client says these


@dataclass(frozen=True)
class State:
    """The result of the final fit."""

    params: Params
    arrays: Arrays  # numeric, and none larger than a few numbers a training row
    kept_rows: np.ndarray | None = None  # rows of `dense` that prediction needs, ascending
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Fitted:
    """A member that can predict, in memory or from a model folder."""

    params: Params
    arrays: Arrays
    kept: Matrix | None = None
    read_arrays: Callable[[], Arrays] | None = None  # for a stored model: lets tasks read `arrays` by path

    @property
    def reference(self) -> Matrix:
        """The kept rows, of a member that scores against some."""
        assert self.kept is not None
        return self.kept

    def arrays_node(self, graph: Graph) -> Node:
        if self.read_arrays is not None:
            return inline(self.read_arrays)
        return graph.shared("member", self.arrays)


@dataclass(frozen=True)
class Verdict:
    """One member's answer for a block of rows."""

    memberships: np.ndarray  # float64, rows × classes; each row sums to 1
    labels: np.ndarray  # positions among the classes
    extras: Arrays = field(default_factory=dict)

    @classmethod
    def of(cls, memberships: np.ndarray, **extras: np.ndarray) -> "Verdict":
        return cls(memberships, likeliest(memberships), extras)


class Member(ABC):
    """A classifier as graphs. `tune` may see a sample of the rows that `fit` sees; often it is the same set."""

    name: ClassVar[str]
    Settings: ClassVar[type[Section]] = Section
    takes: ClassVar[Literal["table", "dense"]]  # the form of its rows
    gives_posteriors: ClassVar[bool]  # its memberships hold the class prior already
    extrapolates: ClassVar[bool] = True  # a value far outside the training range can sway it without limit
    takes_held_out: ClassVar[bool] = False  # once judged, it is fitted again with the rows that were held out
    most_thrift: ClassVar[int] = 0
    worth: ClassVar[float] = 1  # its claim on a time budget, beside the other members'

    def __init__(self, settings: Any = None, thrift: int = 0) -> None:
        """Each step of `thrift` makes the defaults cheaper. It changes no setting that was given."""
        self.settings: Any = self.Settings() if settings is None else settings
        self.thrift = min(thrift, self.most_thrift)

    def tried(self, key: str) -> int | None:
        """Say where a grid's values end: with thrift, after the first of its defaults."""
        return 1 if self.thrift and key not in self.settings.model_fields_set else None

    def train(self, graph: Graph, data: TrainingSet, sample: TrainingSet) -> tuple[Node, Node]:
        """Build the `Tuned` of a sample and the `State` of all rows."""
        tuned = self.tune(graph, sample)
        return tuned, self.fit(graph, data, tuned)

    @abstractmethod
    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        """Search the grid over the folds. The node's result is a `Tuned`."""

    @abstractmethod
    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        """Fit all rows with the winner that `tuned` will hold. The node's result is a `State`."""

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget, first_row: int = 0) -> Node:
        """Score a block, which may be empty and begins at `first_row`. The node's result is a `Verdict`.

        By default it is one task, which calls `verdict`.
        """
        return graph.add(f"{cls.name}-score", cls.verdict, fitted.arrays_node(graph), block)

    @staticmethod
    def verdict(arrays: Arrays, block: np.ndarray) -> Verdict:
        """Score a block from the fitted arrays. A member that has its own `predict` needs none."""
        raise NotImplementedError

    @abstractmethod
    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        """Of tuning on `sample` and fitting `data`."""

    def likely_seconds_per_row(self, data: TrainingSet) -> float:
        """Project `seconds_per_row` before the fit. It only counts where scoring can take as long as training."""
        return 0

    @classmethod
    @abstractmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        """A rough time for one core to score one row, by which blocks are sized."""

    @classmethod
    def bytes_per_row(cls, fitted: Fitted) -> int:
        """Working memory to score one row, beyond the row itself and its memberships."""
        return 0

    @classmethod
    def scoring_memory(cls, fitted: Fitted, budget: Budget) -> int:
        """What a scoring task holds whatever the size of its block."""
        return 3 * sum(values.nbytes for values in fitted.arrays.values())

    @classmethod
    def least_block_rows(cls, fitted: Fitted, budget: Budget) -> int:
        """Smaller blocks would spend their time on reading the member."""
        return 1

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        """Lines that show a person what was learnt."""
        return []


def accuracy(labels: np.ndarray, answers: np.ndarray, class_weights: np.ndarray) -> float:
    """The tuning score. It is made from whole counts, so that equal settings tie exactly."""
    right = np.bincount(labels[answers == labels], minlength=len(class_weights))
    return float(right @ class_weights / (np.bincount(labels, minlength=len(class_weights)) @ class_weights))


def within_error(best: float, rows: int) -> float:
    """The least accuracy that is within one standard error of the best."""
    return float(best - np.sqrt(best * max(0, 1 - best) / rows))


def log_loss(labels: np.ndarray, memberships: np.ndarray, class_weights: np.ndarray) -> float:
    """The tuning score of members that give posteriors. A class that a fold never saw must not decide it."""
    given_to_truth = np.maximum(memberships[np.arange(len(labels)), labels], 1e-6)
    return float(np.average(-np.log(given_to_truth), weights=class_weights[labels]))


def judged(params: Params, memberships: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Tuned:
    """Score one setting by its held-out memberships, as a search of which it is the whole grid."""
    score = accuracy(labels, memberships.argmax(axis=1), class_weights)
    loss = log_loss(labels, memberships, class_weights)
    return Tuned(params, score, memberships, [{"params": params, "cv_accuracy": score, "cv_log_loss": loss}])


def least_loss(searches: Iterable[Tuned]) -> Tuned:
    """Join the grids of some searches. The first with the least log loss wins, and only its memberships are kept."""
    grid, least = list[Params](), np.inf
    for search in searches:
        loss = min(entry["cv_log_loss"] for entry in search.grid)
        if not grid or loss < least:
            best, least = search, loss
        grid += search.grid
    return replace(best, grid=grid)


def most_accurate(
    settings: Sequence[Params], answers: Iterable[np.ndarray], labels: np.ndarray, class_weights: np.ndarray
) -> tuple[int, Tuned]:
    """Score each setting by its held-out answers. Give the position of the first of the best, and it as a winner."""
    scores = [accuracy(labels, each, class_weights) for each in answers]
    grid = [{"params": params, "cv_accuracy": score} for params, score in zip(settings, scores, strict=True)]
    best = int(np.argmax(scores))
    return best, Tuned(settings[best], scores[best], grid=grid)


def moments_of(dense: np.ndarray) -> Moments:
    """Take the moments of all rows together, with every column as a number."""
    return Moments.of(dense, np.zeros(dense.shape[1], np.int64), np.zeros(len(dense), np.int64), 1)
