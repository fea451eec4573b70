"""The figures of each subgroup, and the table of the cohort."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distclass.evaluation.bootstrap import Estimates, Resamples
from distclass.evaluation.decisions import rule_rates
from distclass.evaluation.factors import Factor
from distclass.evaluation.labelled import FUSED, LabelledPredictions
from distclass.evaluation.scores import Scorecard
from distclass.inputs.tables.keys import names_identity
from distclass.members.folds import units_per_class
from distclass.store.formats import Json
from distclass.store.schema import Schema

Aliases = dict[str, dict[str, str]]  # by column and level: what a report says in its place


@dataclass(frozen=True)
class Subgroup:
    scores: Scorecard
    groups: int
    rule: Estimates | None

    def to_json(self, is_grouped: bool) -> Json:
        labelled = self.scores.labelled
        sizes = {
            "rows": len(labelled.truth),
            "groups": self.groups if is_grouped else None,
            "classes": labelled.counts,
        }
        return sizes | self.scores.fused() | ({"decision": self.rule.to_json()} if self.rule else {})


class Verdicts(NamedTuple):
    """The groups that a rule's rates are of."""

    labelled: LabelledPredictions
    places: np.ndarray  # each row's, among them; -1 if its group is left out


def subgroups_of(
    codes: np.ndarray,
    labelled: LabelledPredictions,
    seed: int,
    has_rule: bool = False,
    verdicts: Verdicts | None = None,
) -> dict[int, Subgroup]:
    """Measure the cases of each code. A group's verdict counts wherever it has a row."""
    found, levels = {}, np.unique(codes).tolist()
    is_the_group = len(levels) == labelled.n_units == len(np.unique(np.c_[labelled.units, codes], axis=0))
    for code in levels:
        cases, seeds = np.flatnonzero(codes == code), [seed, code]  # levels vary independently
        own = labelled.select(cases)
        # A site's own interval can only come of its rows.
        scores = Scorecard.of(replace(own, units=np.arange(len(cases))) if is_the_group else own, seeds)
        rule = rule_rates(scores.labelled, scores.resamples) if has_rule and not verdicts else None
        if verdicts and len(places := np.setdiff1d(verdicts.places[cases], [-1])):
            groups = verdicts.labelled.select(places)
            rule = rule_rates(groups, Resamples(groups, seeds))
        found[code] = Subgroup(scores, own.n_units, rule)
    return found


def within_auc(sites: Collection[Subgroup]) -> Estimates:
    """Average the sites' own AUC by their cases. A pooled one also ranks one site's cases against another's."""
    fused = [each.scores.estimates[FUSED] for each in sites]
    name = "positive_auc" if "positive_auc" in fused[0].point else "auc"
    count = min(len(each.draws["auc"]) for each in fused)
    sizes = np.array([len(each.scores.labelled.truth) for each in sites])

    def mean(areas: list[np.ndarray]) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore"):
            return {"within_auc": sizes @ np.nan_to_num(areas) / (sizes @ np.isfinite(areas))}

    return Estimates(
        (), mean([each.point[name] for each in fused]), mean([each.draws[name][:count] for each in fused])
    )


def aliases_of(labelled: LabelledPredictions, factors: Sequence[Factor], schema: Schema) -> Aliases:
    """Number the levels of each column that may name patients: by its role, its name, or as most have only one."""
    found = {}
    for factor in factors:
        used, codes = np.unique_inverse(factor.codes[labelled.rows])
        is_single = units_per_class(codes, labelled.units, len(used)) == 1
        is_named = factor.name in (schema.id, schema.group) or names_identity(factor.name)
        if is_named or (not factor.is_cut and is_single.mean() > 0.5):
            found[factor.name] = {factor.levels[code]: f"#{at}" for at, code in enumerate(used, 1)}
    return found


def cohort(
    labelled: LabelledPredictions, factors: Sequence[Factor], is_grouped: bool, aliases: Aliases
) -> list[Json]:
    """Describe the tested cases, as a paper's first table does. `values` are of all, and then of each class."""
    columns = [labelled.truth >= 0, *(labelled.truth == at for at in range(len(labelled.names)))]

    def line(column: str | None, row: str, values: list[float | None]) -> Json:
        return {"column": column, "row": row, "values": values}

    lines = [line(None, "cases", [int(rows.sum()) for rows in columns])]
    if is_grouped:
        lines.append(line(None, "groups", [len(np.unique(labelled.units[rows])) for rows in columns]))
    for factor in factors:
        codes = factor.codes[labelled.rows]
        if factor.is_cut and factor.name not in aliases:
            numbers = factor.values.to_numpy(zero_copy_only=False)[labelled.rows]
            known = [numbers[rows & ~np.isnan(numbers)] for rows in columns]
            lines += [
                line(
                    factor.name, name, [float(np.quantile(own, share)) if len(own) else None for own in known]
                )
                | {"is_quantile": True}
                for name, share in (("lower quartile", 0.25), ("median", 0.5), ("upper quartile", 0.75))
            ]
        for code in np.unique(codes):
            level = factor.levels[code]
            lines.append(
                line(
                    factor.name,
                    aliases.get(factor.name, {}).get(level, level),
                    [int((rows & (codes == code)).sum()) for rows in columns],
                )
            )
    return lines
