"""An evaluation's result in words, for its page and for the terminal. All of it is plain text."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from distclass.evaluation.study import counted
from distclass.report.page import decimal, percent
from distclass.store.schema import described_views

Result = dict[str, Any]


class Metric(NamedTuple):
    title: str
    is_rate: bool = False


METRICS = {
    "accuracy": Metric("Accuracy", True),
    "balanced_accuracy": Metric("Balanced accuracy", True),
    "sensitivity": Metric("Sensitivity", True),
    "specificity": Metric("Specificity", True),
    "kappa": Metric("Kappa"),
    "weighted_kappa": Metric("Quadratic kappa"),
    "auc": Metric("AUC"),
    "log_loss": Metric("Log loss"),
}
MEMBERS = {
    "knn": "k nearest neighbours",
    "svm": "a support vector machine",
    "nb": "naive Bayes",
    "bn": "a tree-augmented Bayesian network",
    "c45": "boosted C4.5 trees",
    "logistic": "logistic regression with a ridge or lasso penalty",
    "gbm": "gradient-boosted trees (LightGBM)",
}
_SCALES = {
    "auto": "standardised, or scaled to [−1, 1] if they shared one range and some were nearly constant",
    "standard": "standardised",
    "minmax": "scaled to [−1, 1]",
    "none": "left unscaled",
}


def headline_metric(result: Result) -> str:
    """Name the metric that the settings were chosen for."""
    return "balanced_accuracy" if result["class_weight"] == "balanced" else "accuracy"


def value(metric: str, number: float | None) -> str:
    return percent(number) if METRICS[metric].is_rate else decimal(number)


def span(metric: str, interval: list[float] | None) -> str:
    if interval is None:
        return ""
    return f"{value(metric, interval[0]).removesuffix('%')} to {value(metric, interval[1])}"


def change(metric: str, number: float | None) -> str:
    """Format a difference, in points where the metric is a rate."""
    if number is None:
        return decimal(None)
    return (f"{100 * number:+z.1f}" if METRICS[metric].is_rate else f"{number:+z.3f}").replace("-", "−")


def change_span(metric: str, interval: list[float] | None) -> str:
    return " to ".join(change(metric, end) for end in interval or ())


def estimate(entry: Result, metric: str) -> str:
    interval = span(metric, entry["intervals"][metric])
    return value(metric, entry[metric]) + (f" (95% interval {interval})" if interval else "")


def grouping(result: Result) -> str:
    return f"grouped by {result['grouped_by']}" if result["grouped_by"] else "not grouped"


def design(result: Result) -> str:
    times = f", repeated {result['repeats']} times" if result["repeats"] > 1 else ""
    if result["test"]:
        return f"a separate test set{times}"
    kind = f"{result['outer_folds']}-fold" if result["method"] == "cross-validation" else result["method"]
    return f"nested {kind} cross-validation{times}"


def verdict(result: Result) -> Iterator[str]:
    metric, baseline = headline_metric(result), result["baseline"]
    yield (
        f"The fused classifier's {METRICS[metric].title.lower()} on held-out cases is "
        f"{estimate(result['fused'], metric)}."
    )
    yield (
        f"That is {_standing(baseline, metric)} always answering “{baseline['label']}”, "
        f"which scores {value(metric, baseline[metric])}."
    )
    if len(result["members"]) > 1:
        name, best = max(result["members"].items(), key=lambda item: item[1][metric])
        gain = best["fused_minus"]
        interval = change_span(metric, gain["intervals"][metric])
        yield (
            f"It is {_standing(best, metric)} its best member, {name}, at {value(metric, best[metric])} "
            f"({change(metric, gain[metric])} points{', ' if interval else ''}{interval})."
        )


def view_gain(result: Result, view: str) -> str:
    """Say what the fusion gains by a view."""
    metric, gain = headline_metric(result), result["views"][view]["without"]["fused_minus"]
    interval = change_span(metric, gain["intervals"][metric])
    return change(metric, gain[metric]) + (f" ({interval})" if interval else "")


def group_rule(result: Result) -> str:
    positive = result["positive"]
    if result["per_group"]["rule"] == "mean":
        verdict = "A group's posteriors are the mean of its rows'."
    elif positive is None and not result["ordinal"]:
        verdict = "A group takes the posteriors of its most confident row."
    else:
        about = "the highest class" if positive is None else f"“{positive}”"
        verdict = f"A group takes the posteriors of its row with the highest posterior of {about}."
    if not (mixed := result["per_group"]["mixed"]):
        return verdict
    truth = "the highest of its labels" if result["ordinal"] else "its commonest label"
    if positive is not None:
        truth = f"“{positive}” if any row is" + (f", else {truth}" if len(result["classes"]) > 2 else "")
    return f"{verdict} In {counted(mixed, 'group')} the rows' labels disagree; such a group's true class is {truth}."


def method(result: Result) -> str:
    """Describe the method in a paragraph that could stand in a paper."""
    parts = (_holding_out, _without_group, _networks, _training, _fusing, _measuring)
    return " ".join(filter(None, (part(result) for part in parts)))


def _standing(other: Result, metric: str) -> str:
    interval = other["fused_minus"]["intervals"][metric]
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "not clearly different from"
    return "clearly better than" if interval[0] > 0 else "clearly worse than"


def _holding_out(result: Result) -> str:
    groups = f" in {counted(result['groups'], 'group')}" if result["groups"] else ""
    cases = f"{counted(result['rows'], 'case')}{groups}"
    measured = f" from the {result['extractor']['name']} extractor" if result["extractor"] else ""
    features = counted(result["features"], "feature") + measured
    if result["test"]:
        times = f", {result['repeats']} times with different seeds," if result["repeats"] > 1 else ""
        return (
            f"A classifier was trained{times} on {result['test']['training_rows']:,} cases with {features} "
            f"({grouping(result)}), and tested on a separate set of {cases}."
        )
    stratified = "stratified by class and " if result["method"] == "cross-validation" else ""
    kept = ", so that no group was on both sides of a split" if result["grouped_by"] else ""
    return (
        f"Performance on {cases}, with {features}, was estimated by {design(result)}. "
        f"Folds were {stratified}{grouping(result)}{kept}."
    )


def _without_group(result: Result) -> str:
    if not (rows := result.get("rows_without_group")):
        return ""
    return (
        f"The group of {counted(rows, 'case')} was unknown; each such case counted as a group of its own, "
        "and may share a patient with the other side of a split."
    )


def _listing(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def _networks(result: Result) -> str:
    described = described_views(result["extractor"]).values()
    return " ".join(
        f"The network of {each['name']} ({os.path.basename(each['settings']['model'])}, SHA-256 "
        f"{each['network']['digest'][:12]}) was frozen."
        for each in described
        if "network" in each and "region" not in each
    )


def _training(result: Result) -> str:
    by_view = defaultdict(list)
    for view, _, kind in (name.rpartition(".") for name in result["members"]):
        by_view[view].append(MEMBERS.get(kind, kind))
    members = "The members were " if len(result["members"]) > 1 else "The only member was "
    members += "; ".join(
        _listing(kinds) + (view and f" on the view {view}") for view, kinds in by_view.items()
    )
    where = "the training set" if result["test"] else "the training cases of each outer fold"
    sample = f" on a sample of up to {result['tune_rows']:,} cases" if result["tune_rows"] else ""
    balanced = (
        " Classes were weighted inversely to their size." if result["class_weight"] == "balanced" else ""
    )
    lean = " Each fit left out the slowest members, as far as its log loss allowed." if result["lean"] else ""
    return (
        f"{members}. Imputation, encoding, scaling (numeric features were {_SCALES[result['scale']]}) and all "
        f"settings were learnt from {where} alone; settings were chosen by "
        f"{_tuning_scores(result)} in an inner {result['folds']}-fold cross-validation{sample}."
        f"{_on_many_rows(result)}{balanced}{lean}"
    )


def _tuning_scores(result: Result) -> str:
    by_score = defaultdict(list)
    for name, member in result["members"].items():
        if len(member["grid"]) > 1:
            by_score["log_loss" if member["by_log_loss"] else headline_metric(result)].append(name)
    named = [
        METRICS[score].title.lower() + f" ({', '.join(names)})" * (len(by_score) > 1)
        for score, names in by_score.items()
    ]
    return _listing(named or [METRICS[headline_metric(result)].title.lower()])


def _on_many_rows(result: Result) -> str:
    kinds = {
        name.rpartition(".")[2]: member["chosen"][0]["params"] for name, member in result["members"].items()
    }
    rounds = " Held-out training cases could end the boosted trees' rounds."
    divided = (
        " The support vector machine was divided among clusters of the cases, with its settings chosen "
        "in three folds of dense neighbourhoods."
    )
    return rounds * bool("gbm" in kinds and result["held_out_rows"]) + divided * (
        "clusters" in kinds.get("svm", ())
    )


def _fusing(result: Result) -> str:
    if result["fusion"] == "bayes":
        return "Class memberships were fused by Bayes' rule, as a plain product with the class prior."
    source = "the inner out-of-fold memberships"
    if rows := result["held_out_rows"]:
        source = f"the members' answers for up to {rows:,} training cases that were held out of their fit"
    return (
        "Class memberships were fused by Bayes' rule, with a weight for each member and an offset for each class "
        f"fitted to {source}."
    )


def _measuring(result: Result) -> str:
    pooled = "" if result["test"] else "Predictions were pooled over the outer folds. "
    averaged = "Metrics were averaged over the repeats. " if result["repeats"] > 1 else ""
    macro = "AUC is the mean of each class against the rest. " if len(result["classes"]) > 2 else ""
    return (
        f"{pooled}{averaged}{macro}The 95% intervals are percentiles of {result['resamples']:,} bootstrap resamples "
        f"of the {'groups' if result['groups'] else 'cases'}, paired for differences; for a rate of 0 or 100% "
        "they are exact binomial bounds. "
        f"Software: {result['written_by']}, seed {result['seed']}."
    )
