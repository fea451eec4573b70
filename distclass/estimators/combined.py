"""`train` as an estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from distclass.compute.runner import IN_THIS_THREAD
from distclass.errors import InputError
from distclass.estimators.base import Classifier, Training
from distclass.estimators.inputs import BySchema, read_frame, read_groups, weights_of_classes
from distclass.inputs.tables.role_types import role_values
from distclass.linking.linked import linked
from distclass.model.budgeting import per_fit
from distclass.model.cases import MAX_CLASSES, Cases
from distclass.model.domain_fitting import with_limits
from distclass.model.files import save_model
from distclass.model.fitting import fit_model
from distclass.model.fused import Model
from distclass.model.recipe import SECTIONS, Recipe
from distclass.options import declared
from distclass.options.parsing import PathLike, converted, options_of
from distclass.options.settings import parse_sections
from distclass.scoring.arrays import Encoder, Scorer
from distclass.store import model_files
from distclass.store.columns import to_numpy
from distclass.store.location import Location
from distclass.store.publish import publishing
from distclass.store.schema import Schema, key_column

_OPTIONS = options_of(declared.Training)


class CombinedBayesClassifier(Classifier):
    """Imputes and scales, tunes each member on inner folds and fuses them by Bayes' rule, as `distclass train` does.

    The same data, settings and seed give the same `model_id` as `train`. A DataFrame's columns named `id`, `group`
    and `label` take those roles. Unlike `train`, it keeps a column that repeats the label, and only warns of a
    class that is too small for the folds.

    A scikit-learn member is named after its class. It gets imputed and scaled rows, but neither groups nor weights.
    Its `n_jobs` becomes 1, a `random_state` of None becomes the seed, and the workers need its package.

    Parameters
    ----------
    members : list, default=None
        Some of "knn", "svm", "nb", "bn", "c45", "logistic" and "gbm"; None takes all. It may also hold scikit-learn
        classifiers that have `predict_proba`, but such a model cannot be saved.
    fusion : {"learned", "bayes"}, default="learned"
        "learned" fits a weight for each member and an offset for each class. "bayes" is the plain product.
    settings : dict, default=None
        The keys of `--set`, as in ``{"svm.C": [1, 10]}``.
    cv : int, default=5
        The number of inner folds.
    class_weight : dict or "balanced", default=None
        "balanced" weights the members, the tuning and the fusion. A dict multiplies the fused posteriors.
    random_state : int, RandomState or None, default=0
        The seed of the folds and samples.
    lean : bool, default=False
        Leave out the members that are slowest to score and add little.
    nearest : bool, default=False
        Let a saved model keep the training ids, and name the nearest cases in its predictions.
    budget : str or float, default=None
        CPU time for `fit`, such as "30s" or "5m". Searches, samples, rounds and at last members are cut to fit.

    Attributes
    ----------
    members_ : dict
        For each member its chosen `params`, `cv_accuracy`, fusion `weight` and the `grid` that was tried.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CombinedBayesClassifier(["knn", "nb"], settings={"knn.k": [5, 9]}).fit(X, y)
    >>> model.predict(X[::50]).tolist()
    [0, 1, 2]
    >>> list(model.members_)
    ['knn', 'nb']
    """

    _probabilities = "posteriors"

    def __init__(
        self,
        members: str | Sequence[Any] | None = None,
        *,
        fusion: str = "learned",
        settings: Mapping[str, Any] | None = None,
        cv: int = 5,
        class_weight: dict[Any, float] | str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        lean: bool = False,
        nearest: bool = False,
        budget: str | float | None = None,
    ) -> None:
        self.members = members
        self.fusion = fusion
        self.settings = settings
        self.cv = cv
        self.class_weight = class_weight
        self.random_state = random_state
        self.lean = lean
        self.nearest = nearest
        self.budget = budget

    def save(self, path: PathLike, *, overwrite: bool = False) -> str:
        """Write a model folder that the commands accept.

        Parameters
        ----------
        path : str or path
            A local folder or a URL.
        overwrite : bool, default=False
            Replace a model that is already there.

        Returns
        -------
        str
            The `model_id`.
        """
        check_is_fitted(self)
        with publishing(Location.of(path), model_files.OUTPUT, overwrite) as folder:
            return save_model(self._model, folder, IN_THIS_THREAD)

    def _read(self, X: Any) -> tuple[Encoder, Any]:
        if not isinstance(X, pd.DataFrame):
            self._table = Schema.positional(X.shape[1]), dict[str, Any]()
            return super()._read(X)
        rows, schema = read_frame(X)
        self._table = schema, rows.columns
        return BySchema.of(X, schema), rows.X

    def _fit(self, training: Training) -> None:
        (schema, columns), recipe = self.__dict__.pop("_table"), self._recipe()
        weights = weights_of_classes(self.class_weight, training.classes, training.labels)
        grouped_by = schema.group if training.groups is None else schema.group or "groups"
        if training.groups is None:
            training = replace(training, group_names=read_groups(columns.get("group")))
        cases = _cases(training, schema, columns, grouped_by)
        training.review_folds(recipe.folds)
        cases = linked(training.reader, cases, recipe.folds, "estimator")
        model = with_limits(
            training.runner, fit_model(training.runner, cases, per_fit(recipe, cases)).trimmed(), cases
        )
        model = replace(
            model, members={name: training.detached(each) for name, each in model.members.items()}
        )
        self._model = _reweighted(model, weights) if isinstance(self.class_weight, Mapping) else model
        self.members_ = model.training.to_json()["members"]

    def _recipe(self) -> Recipe:
        if not isinstance(self.settings, Mapping | None):
            raise InputError(f"settings cannot be {self.settings!r}: it should be a dict of keys and values.")
        if not (self.members is None or hasattr(self.members, "fit") or np.iterable(self.members)):
            raise InputError(f"members cannot be {self.members!r}: it should be a list.")
        balanced = {"class_weight": "balanced"} if str(self.class_weight) == "balanced" else {}
        sections = parse_sections({**(self.settings or {}), **balanced}, SECTIONS)
        folds = converted(_OPTIONS["folds"].hint, self.cv, "cv")
        given: Any = {"members": self.members, "fusion": self.fusion, "folds": folds, "seed": self._seed()}
        return Recipe.of(
            given | {"lean": self.lean, "nearest": self.nearest, "budget": self.budget}, sections
        )

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState | None):
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        return int(converted(_OPTIONS["seed"].hint, self.random_state, "random_state"))

    def _scorer(self) -> Scorer:
        return Scorer(self._model.score, self._model.seconds_per_row, self._model.bytes_per_row)


def _cases(training: Training, schema: Schema, columns: dict[str, Any], grouped_by: str | None) -> Cases:
    if len(training.classes) > MAX_CLASSES:
        raise InputError(f"y has {len(training.classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    classes = role_values(training.classes, "label", "y")  # typed as the commands type them
    if classes.null_count:
        raise InputError("Input y contains a blank label. Leave such rows out.")
    rows = np.arange(len(training.labels))
    ids = to_numpy(columns["id"]) if columns else rows
    return Cases(
        training.table,
        schema,
        tuple(classes.to_pylist()),
        training.labels,
        training.groups,
        ids,
        rows,
        grouped_by=grouped_by,
        group_names=training.group_names,
        keys={name: columns[key_column(name)] for name in schema.keys},
    )


def _reweighted(model: Model, weights: np.ndarray) -> Model:
    """By Bayes' rule, counting a class w times multiplies its posterior by w."""
    by_views = {
        views: replace(fusion, offsets=fusion.offsets + np.log(weights))
        for views, fusion in model.fusions.by_views.items()
    }
    return replace(model, fusions=replace(model.fusions, by_views=by_views))
