"""Compare two evaluations of the same cases. Both are measured on the same resamples, so a small gain can show."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import stdtrit

from distclass.errors import InputError
from distclass.evaluation.bootstrap import Estimates, Resamples
from distclass.evaluation.decisions import rule_rates
from distclass.evaluation.folder import CLEAR_MARGIN, StoredEvaluation
from distclass.evaluation.labelled import FUSED, LabelledPredictions
from distclass.evaluation.scores import estimate
from distclass.evaluation.subgroups import subgroups_of, within_auc
from distclass.messages import warn
from distclass.model.decision import Decision
from distclass.model.group_rule import GroupRule
from distclass.store.formats import Json

_CLEAR_CONFIDENCE = 0.995
_FEWEST_CASES = 10


def paired_differences(old: StoredEvaluation, new: StoredEvaluation) -> Json | None:
    """Give each side's metrics on the cases that both have, and the new minus the old; or warn why there are none."""
    try:
        return _compare(old, new)
    except InputError as error:
        warn(f"The evaluations are not of the same cases, so there are no paired differences. {error}")
        return None


def clear_difference(old: tuple[pa.Table, Decision], new: tuple[pa.Table, Decision]) -> Json:
    """Compare two models by their predictions of a validation set, on the rows that are new to both.

    The `verdict` is `worse` if accuracy or AUC falls by over `CLEAR_MARGIN`, beyond reasonable doubt; else `better`
    if either rises so; else `alike`. `lost` counts the rows that only the old model gets right.
    """
    sides = [LabelledPredictions.read([table], decision, None) for table, decision in (old, new)]
    before, after = _shared([old[0], new[0]], sides)
    if not (before.truth < before.n_classes).any():
        raise InputError("The old model has none of the rows' classes.")
    resamples = Resamples(after, 0)
    was, now = (estimate(side, FUSED, resamples) for side in (before, after))
    was_right, is_right = (side.answers[FUSED][0].labels == side.truth for side in (before, after))
    # Resamples of a handful of cases vary too little.
    names = ["accuracy"] * int((was_right != is_right).sum() >= _FEWEST_CASES)
    if set(old[1].classes) == set(new[1].classes) and min(after.counts.values()) >= _FEWEST_CASES:
        names.append("auc")
    gains = {name: float(now.point[name] - was.point[name]) for name in dict.fromkeys(["accuracy", *names])}
    errors = stdtrit(after.n_units - 1, _CLEAR_CONFIDENCE)
    clear = [
        gains[name]
        for name in names
        if after.n_units > 1
        and abs(gains[name]) > CLEAR_MARGIN + errors * np.nanstd(now.draws[name] - was.draws[name])
    ]
    return {
        "verdict": "alike" if not clear else "worse" if min(clear) < 0 else "better",
        "rows": len(after.truth),
        "lost": int((was_right & ~is_right).sum()),
        "fall": max(0.0, -min(gains.values())),
        "old": {name: float(was.point[name]) for name in gains},
        "new": {name: float(now.point[name]) for name in gains},
    }


def _compare(old: StoredEvaluation, new: StoredEvaluation) -> Json:
    if set(old.classes) != set(new.classes):
        raise InputError("Their classes differ.")
    positive = new.result["positive"] or old.result["positive"]
    decision = Decision.of(new.classes, new.result["ordinal"], positive)
    units = {each.goal and each.goal.per_group for each in (old, new)}
    have_rules = (
        old.goal and new.goal and old.result["positive"] == new.result["positive"] and len(units) == 1
    )
    sides = [
        LabelledPredictions.read(each.tables, decision, each.goal if have_rules else None)
        for each in (old, new)
    ]
    rows = _paired(old, new, sides)
    if left_out := sum(len(side.truth) for side in sides) - 2 * len(rows[0].truth):
        warn(
            f"{left_out:,} cases are in only one of the evaluations, and are left out of the paired differences."
        )
    resamples = Resamples(rows[1], new.result["seed"])
    found = {"rows": len(rows[1].truth), "resamples": resamples.count, "positive": positive}
    found |= _both([_estimates(side, resamples, _sites(old, new, side)) for side in rows])
    if old.result["data"] != new.result["data"] and (old.has_row_numbers or new.has_row_numbers):
        warn(
            "The cases have no ids, so they are paired by their row numbers. Check that both hold the same rows."
        )
    if have_rules and (per_group := units.pop()) and all("per_group" in each.result for each in (old, new)):
        rule, even = GroupRule(per_group, decision), np.ones(len(decision.classes))
        pairs = zip((old, new), sides, strict=True)
        rows = _paired(
            old, new, [side.of_groups(each.tables, rule, each.goal, (), even) for each, side in pairs]
        )
        resamples = Resamples(rows[1], new.result["seed"])
    return found | ({"decision": _both([rule_rates(side, resamples) for side in rows])} if have_rules else {})


def _sites(old: StoredEvaluation, new: StoredEvaluation, paired: LabelledPredictions) -> np.ndarray | None:
    """Give each case's site, if either evaluation held sites out."""
    for each in (new, old):
        if each.result.get("sites"):
            own, ids = (side.tables[0]["id"].cast(pa.string()) for side in (each, new))
            return np.asarray(each.tables[0]["fold"].take(pc.index_in(ids.take(paired.rows), own)))
    return None


def _estimates(labelled: LabelledPredictions, resamples: Resamples, sites: np.ndarray | None) -> Estimates:
    found = estimate(labelled, FUSED, resamples)
    if sites is None:
        return found
    within = within_auc(subgroups_of(sites, labelled, 0).values())
    return replace(found, point=found.point | within.point, draws=found.draws | within.draws)


def _paired(
    old: StoredEvaluation, new: StoredEvaluation, sides: list[LabelledPredictions]
) -> list[LabelledPredictions]:
    """Pair two evaluations' cases, with the new one's order of classes."""
    before, after = _shared([old.tables[0], new.tables[0]], sides)
    return [replace(after, answers=before.answers), after]


def _shared(tables: list[pa.Table], sides: list[LabelledPredictions]) -> list[LabelledPredictions]:
    """Keep the cases that both sides have, in one order, and in the coarser of their groups."""
    old, new = (
        table["id"].take(side.rows).cast(pa.string()) for table, side in zip(tables, sides, strict=True)
    )
    places = pc.index_in(new, old).fill_null(-1).to_numpy()
    if places.max() < 0:
        raise InputError("They share no id.")
    before, after = sides[0].select(places[places >= 0]), sides[1].select(np.flatnonzero(places >= 0))
    if differing := np.count_nonzero(
        np.array(before.names)[before.truth] != np.array(after.names)[after.truth]
    ):
        raise InputError(f"{differing:,} ids have another true class in each.")
    units = min(after, before, key=lambda side: side.n_units).units
    return [replace(side, units=units) for side in (before, after)]


def _both(sides: list[Estimates]) -> Json:
    return {
        "old": sides[0].to_json(),
        "new": sides[1].to_json(),
        "new_minus_old": (sides[1] - sides[0]).to_json(),
    }
