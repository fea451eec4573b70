"""How posteriors become an answer. Rows, groups, the fusion's score and reports all decide here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.kernels.classes import likeliest
from distclass.messages import either
from distclass.model.rules import REVIEW, Positive, Rule, as_plain


@dataclass(frozen=True)
class Decision:
    classes: tuple[Any, ...]
    ordinal: bool = False  # the classes were given in an order that means something
    positive: Positive | None = None
    rule: Rule | None = None  # it adds columns, and leaves `label` alone

    @classmethod
    def of(
        cls, classes: tuple[Any, ...], ordinal: bool, positive: Any | None, rule: Rule | None = None
    ) -> "Decision":
        if isinstance(positive, list | tuple):
            return cls(classes, ordinal, tuple(sorted(map(classes.index, positive))), rule)
        return cls(classes, ordinal, None if positive is None else classes.index(positive), rule)

    @cached_property
    def class_array(self) -> pa.Array:
        return pa.array(self.classes)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """Of the `columns`."""
        return {name: column.type for name, column in self.columns(np.empty((0, len(self.classes)))).items()}

    @property
    def positives(self) -> list[Any]:
        """List the positive classes."""
        return [] if self.positive is None else [self.classes[at] for at in np.atleast_1d(self.positive)]

    @property
    def call_names(self) -> list[str]:
        """Spell a rule's calls as the column `decision` does."""
        assert self.positive is not None
        found, others = either(self.positives), [name for name in self.classes if name not in self.positives]
        return [str(others[0]) if len(others) == 1 else f"not {found}", found, "review"]

    def decide(self, posteriors: np.ndarray) -> np.ndarray:
        """Choose each row's class, as its position: the likeliest, and the first of equals."""
        return likeliest(posteriors)

    def columns(
        self, posteriors: np.ndarray, prefix: str = "", is_unfamiliar: np.ndarray | bool = False
    ) -> dict[str, pa.Array]:
        """Make the columns of predictions that state the decision. A row of NaN has none, and is null.

        A rule's rates do not hold for an unfamiliar row, so it is sent to review, with every class plausible.
        """
        absent, classes = np.isnan(posteriors[:, 0]), self.class_array
        mask, labels = absent if absent.any() else None, self.decide(posteriors)
        confidence = posteriors.take(labels + np.arange(0, posteriors.size, len(classes)))
        columns = {
            f"{prefix}label": classes.take(pa.array(labels, mask=mask)),
            f"{prefix}confidence": pa.array(confidence, mask=mask),
            **self.per_class(posteriors, prefix, mask),
        }
        if self.rule and (calls := self.rule.calls(posteriors, self.positive)) is not None:
            calls = np.where(is_unfamiliar, REVIEW, calls)
            columns[f"{prefix}decision"] = pa.array(self.call_names).take(pa.array(calls, mask=mask))
        if self.rule and (sets := self.rule.plausible(posteriors)) is not None:
            sets = (sets | np.reshape(is_unfamiliar, (-1, 1))) & ~absent[:, None]
            offsets = pa.array(np.r_[0, np.cumsum(sets.sum(axis=1))], pa.int32())
            listed = classes.take(np.nonzero(sets)[1])
            columns[f"{prefix}plausible"] = pa.ListArray.from_arrays(offsets, listed, mask=pa.array(absent))
        return columns

    def per_class(
        self, values: np.ndarray, prefix: str, mask: np.ndarray | None = None
    ) -> dict[str, pa.Array]:
        columns = zip(self.classes, np.ascontiguousarray(values.T), strict=True)
        return {f"{prefix}p_{name}": pa.array(column, mask=mask) for name, column in columns}

    def describe_rule(self) -> dict[str, Any]:
        """Give what was asked of the rule, and its thresholds, for a verb's result."""
        assert self.rule is not None
        found = {key: value for key, value in self.rule.to_json().items() if value is not None}
        if floors := self.rule.plausible_from:
            found["plausible_from"] = as_plain(floors, self.classes)
        return {"asked": found.pop("goal"), "thresholds": found}
