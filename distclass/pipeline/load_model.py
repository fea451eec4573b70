"""`load_model`: a stored model, for use from Python."""

import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed.system import MEMORY_LIMIT

from distclass.compute.plan import Budget, is_small
from distclass.compute.runner import ClusterRunner
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.opening import open_rows
from distclass.inputs.tables.columns import ReadOptions
from distclass.messages import gathering
from distclass.model.files import open_model
from distclass.model.recipe import parse_settings
from distclass.options.declared import AnswerOptions, FrameOptions
from distclass.options.keywords import with_keywords
from distclass.options.parsing import PathLike, parse
from distclass.scoring.loop import Scoring, compiled
from distclass.scoring.per_group import (
    posteriors_of,
    warn_of_other_units,
    with_verdicts,
    without_working_columns,
)
from distclass.scoring.table import PredictionTable
from distclass.store.location import Location
from distclass.store.model_files import ModelFiles
from distclass.store.networks import read_networks, write_network
from distclass.store.schema import Schema
from distclass.store.targets import column_of

_USUAL_SETTINGS = parse_settings({})


class StoredModel(os.PathLike[str]):
    """A model that has been checked and read into memory, if it fits. Threads can share it, and it can be pickled.

    Given in place of a model's path, it stands for its folder. For a model with `targets`, its `classes` and
    `members`, and what `predict` and `predict_proba` give, are dicts by target.
    """

    def __init__(self, location: Location) -> None:
        model, budget = open_model(location), Budget(task_memory=MEMORY_LIMIT // 3)
        self._location, self._model, self._networks = location, model, read_networks(model.schema)
        self._program = compiled(model, budget) if model.stays_on_workers(budget) else None
        self.model_id: str = str(model.model_id)
        self.targets: list[str] = list(model.schema.targets)
        self.classes: Any = _one_or_each({name: list(own) for name, own in model.class_names.items()})
        self.features: list[str] = model.schema.names
        self.members: dict[str, dict[str, Any]] = _one_or_each(
            {name: own.training.to_json()["members"] for name, own in model.by_target().items()}
        )

    def __fspath__(self) -> str:
        return str(self._location)

    def __repr__(self) -> str:
        return f"<distclass model {self.model_id} at {self._location!r}>"

    @with_keywords
    def predict(self, data: Any, **options: Unpack[AnswerOptions]) -> Any:
        """Give the fused class of each row.

        Parameters
        ----------
        data : path, DataFrame or array
            The cases to score, with the model's columns.
        **options
            How to read them and where to work, as for `distclass.predict`.

        Returns
        -------
        ndarray
            One class a row; None for a row that has no prediction.

        Examples
        --------
        >>> import distclass
        >>> _ = distclass.train([[n % 2 * 9 + n / 9] for n in range(20)], "model", y=["low", "high"] * 10, members="nb")
        >>> distclass.load_model("model").predict([[1], [10]]).tolist()
        ['low', 'high']
        """
        names = {target: column_of(target, "label") for target in self._model.class_names}
        table = self._columns(data, list(names.values()), options)
        return _one_or_each({target: _as_array(table[name]) for target, name in names.items()})

    @with_keywords
    def predict_proba(self, data: Any, **options: Unpack[AnswerOptions]) -> Any:
        """Give the posteriors of each row.

        Parameters
        ----------
        data : path, DataFrame or array
            The cases to score, with the model's columns.
        **options
            How to read them and where to work, as for `distclass.predict`.

        Returns
        -------
        ndarray
            Rows × `classes`; NaN for a row that has no prediction.

        Examples
        --------
        >>> import distclass
        >>> _ = distclass.train([[n % 2 * 9 + n / 9] for n in range(20)], "model", y=[0, 1] * 10, members="nb")
        >>> distclass.load_model("model").predict_proba([[10]]).round().tolist()
        [[0.0, 1.0]]
        """
        classes = self._model.class_names
        names = [column_of(target, f"p_{name}") for target, own in classes.items() for name in own]
        table = self._columns(data, names, options)
        return _one_or_each(
            {target: posteriors_of(table, own, column_of(target, "")) for target, own in classes.items()}
        )

    @with_keywords
    def predict_frame(self, data: Any, **options: Unpack[FrameOptions]) -> pd.DataFrame:
        """Give the columns that `distclass.predict` would write.

        Parameters
        ----------
        data : path, DataFrame or array
            The cases to score, with the model's columns.
        **options
            As for `distclass.predict`, with `memberships`, `per_group` and `keep`.

        Returns
        -------
        DataFrame
            One row for each of `data`, and with its index if that is a pandas DataFrame.

        Examples
        --------
        >>> import distclass
        >>> X, y = [[n % 2 * 9 + n / 9] for n in range(40)], ["well", "ill"] * 20
        >>> _ = distclass.train(X, "model", y=y, members="nb", positive="ill", sensitivity=0.9)
        >>> distclass.load_model("model").predict_frame([[1], [11]])[["label", "decision"]]
          label decision
        0  well     well
        1   ill      ill
        """
        frame = self._columns(data, None, options).to_pandas()
        return (
            frame.set_axis(data.index)
            if isinstance(data, pd.DataFrame) and len(data) == len(frame)
            else frame
        )

    @gathering()
    def _columns(self, data: Any, names: list[str] | None, given: AnswerOptions) -> pa.Table:
        """Score into memory: the named columns, or all."""
        options = parse(FrameOptions, {}) | given
        is_usual, model = not (options["settings"] or options["extractor"]), self._model
        settings = _USUAL_SETTINGS if is_usual else parse_settings(options, trains=False)
        per_group = None if names else options["per_group"] or model.per_group
        more = ReadOptions(finds_keys=bool(per_group))
        PredictionTable.refuse_as_kept(options["keep"], model, options["memberships"])
        with Workspace(Location.of(tempfile.gettempdir()) / "predictions", options) as workspace:
            source = open_rows(
                workspace, data, options, settings, self._schema(workspace), model.classes, False, more
            )
            with source.watching():
                scoring, rules = Scoring.of(model, source.reader, options["memberships"]).per_group(per_group)
                # A few rows in memory are answered here even if there is a cluster, which would only delay them.
                is_at_hand = self._program and is_small(scoring.seconds) and not source.reader.places
                places = None if is_at_hand else source.reader.places
                runner = workspace.runner_for(0 if self._program else scoring.seconds, places)
                # A cluster's workers would rather read the model than be sent it.
                if (isinstance(runner, ClusterRunner) or not self._program) and self._is_in_place():
                    runner.require([self._location])
                else:
                    scoring = replace(scoring, program=self._program)
                table, tally = scoring.collect(runner, settings[""].chunk_rows, names=names)
        tally.warn()
        if not names:
            warn_of_other_units(model, per_group)
        return without_working_columns(with_verdicts(table, rules))

    def _schema(self, workspace: Workspace) -> Schema:
        """Give the model's schema. Networks are read by path, so without the folder they are put in scratch."""
        if not self._networks or self._is_in_place():
            return self._model.schema
        folder = workspace.scratch()
        for digest, content in self._networks.items():
            write_network(folder, digest, content)
        return replace(self._model.schema, networks=folder)

    def _is_in_place(self) -> bool:
        """Tell whether the folder still holds this model. For one that is not in memory, it must."""
        with suppress(InputError):
            if ModelFiles.open(self._location).model_id == self.model_id:
                return True
        if self._program:
            return False
        raise InputError(
            f"The model at {self._location!r} was replaced or removed after it was loaded, and is too large to be "
            "held in memory. Load it again."
        )


def _one_or_each(by_target: dict[str, Any]) -> Any:
    return by_target.get("", by_target)


def _as_array(labels: pa.ChunkedArray) -> np.ndarray:
    return np.array(labels.to_pylist(), object) if labels.null_count else np.asarray(labels.to_numpy())


def load_model(path: PathLike) -> StoredModel:
    """Check a model folder and read it into memory. No code in it is run.

    A model that would take over a quarter of this machine's memory is read from its folder at each call.

    Parameters
    ----------
    path : path
        A folder that `train` wrote.

    Returns
    -------
    StoredModel
        It has `model_id`, `targets`, `classes`, `features`, `members`, `predict`, `predict_proba` and `predict_frame`.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> _ = distclass.train(X, "model", y=y, members="nb")
    >>> distclass.load_model("model").classes
    [0, 1, 2]
    """
    return StoredModel(Location.of(path))
