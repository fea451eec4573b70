"""What a report is about: which rows are tested, with which models, and what those learnt from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distclass.compute.runner import Runner
from distclass.evaluation.factors import Factor
from distclass.evaluation.splits import Design, Split
from distclass.evaluation.tested import Tested
from distclass.inputs.archives.pictures import Gallery
from distclass.model.decision import Decision
from distclass.model.fused import Model
from distclass.model.rules import Goal
from distclass.options.declared import Reporting
from distclass.options.settings import Settings
from distclass.store.formats import Json
from distclass.store.schema import Schema


@dataclass(frozen=True, eq=False)
class Learnt:
    """The training data, as far as a stored model knows it too."""

    schema: Schema
    decision: Decision
    goal: Goal | None
    members: list[str]
    counts: np.ndarray  # of each class: the rows
    group_counts: np.ndarray  # and the groups, if they get verdicts
    ids: np.ndarray  # of the cases that `nearest` can name
    labels: np.ndarray
    gallery: Gallery | None


@dataclass(frozen=True, eq=False)
class Study:
    tested: Tested
    gallery: Gallery | None
    learnt: Learnt
    design: Design
    model_of: Callable[[Runner, Split], Model]
    factors: list[Factor]
    sites: Factor | None  # the one of them whose levels are the outer folds
    per_group: str | None
    options: Reporting
    settings: Settings
    described: Json  # the keys of metrics.json that `evaluate` and `validate` find in different places
    seconds: float = 0  # that its trials are projected to take
