"""An evaluation's method, in a paragraph that could stand in a paper."""

from collections import defaultdict

from distclass.messages import counted
from distclass.model.views import kind_of
from distclass.report.redaction import own_words
from distclass.report.wording import (
    METRICS,
    Result,
    asked_of_rule,
    design,
    grouping,
    headline_metric,
    listing,
)
from distclass.store.schema import described_views

MEMBERS = {
    "knn": "k nearest neighbours",
    "svm": "a support vector machine",
    "nb": "naive Bayes",
    "bn": "a tree-augmented Bayesian network",
    "c45": "boosted C4.5 trees",
    "logistic": "logistic regression with a ridge or lasso penalty",
    "ordinal": "ridge regression of the grade with a cumulative logit",
    "gbm": "gradient-boosted trees (LightGBM)",
}
_SCALES = {
    "standard": "standardised",
    "minmax": "scaled to [−1, 1]",
    "none": "left unscaled",
}


def method(result: Result) -> str:
    parts = (
        _holding_out,
        _known,
        _without_group,
        _pooling,
        _networks,
        *(_training, _fusing) * (result["fusion"] != "none"),
        _deciding,
        _measuring,
        _extras,
        _software,
    )
    return " ".join(filter(None, (part(result) for part in parts)))


def _holding_out(result: Result) -> str:
    groups = f" in {counted(result['groups'], 'group')}" if result["groups"] else ""
    cases = f"{counted(result['rows'], 'case')}{groups}"
    measured = f" from the {result['extractor']['name']} extractor" if result["extractor"] else ""
    features = counted(result["features"], "feature") + measured
    if result["fusion"] == "none":
        return f"The wrapped model {result['model_id']}, trained elsewhere, was applied unchanged to {cases}."
    if result["method"] == "validation":
        return (
            f"The stored model {result['model_id']}, trained on {result['test']['training_rows']:,} cases with "
            f"{features}, was applied unchanged to {cases}."
        )
    if result["test"]:
        times = f", {result['repeats']} times with different seeds," if result["repeats"] > 1 else ""
        return (
            f"A classifier was trained{times} on {result['test']['training_rows']:,} cases with {features} "
            f"({grouping(result | result['test'])}), and tested on a separate set of {cases}."
        )
    strata = "each case's rarest label, shared with the other targets," if "target" in result else "class"
    stratified = f"stratified by {strata} and " if result["method"] == "cross-validation" else ""
    kept = ", so that no group was on both sides of a split" if result["groups"] else ""
    evened = (
        f" Up to {counted(result['rebalanced'], 'training case')} were left out of a fit, so that the classes had "
        "the same shares in all."
    )
    folds = f"Each {result['sites']} was a fold, and cases were" if result["sites"] else "Folds were"
    return (
        f"Performance on {cases}, with {features}, was estimated by {design(result)}. "
        f"{folds} {stratified}{grouping(result)}{kept}.{evened * bool(result['rebalanced'])}"
    )


def _known(result: Result) -> str:
    if not result["known"]:
        return ""
    return (
        f"Left out were {counted(result['known'], 'case')} that the model was trained on, or of its patients."
    )


def _without_group(result: Result) -> str:
    if not (rows := result.get("rows_without_group")):
        return ""
    return (
        f"The group of {counted(rows, 'case')} was unknown; each such case counted as a group of its own, "
        "and may share a patient with the other side of a split."
    )


def _pooling(result: Result) -> str:
    """The pattern that made the cases stays unsaid, since it may name a patient."""
    pooled = (
        "Each row is a case or a volume, whose pictures or slices (at most "
        f"{result.get('slices')} of a volume) were measured one by one and pooled by their mean and maximum."
    )
    ends = result.get("window", [])
    windows = [
        f"centre {centre:g} and width {width:g}" for centre, width in zip(ends[::2], ends[1::2], strict=True)
    ]
    shown = f"CT was shown through fixed windows, in Hounsfield units: {'; '.join(windows)}."
    return " ".join([pooled] * ("slices" in result) + [shown] * bool(windows))


def _networks(result: Result) -> str:
    """Name a network only if it is one of ours: a user's file may be named after anyone."""
    said = []
    for each in described_views(result["extractor"]).values():
        if "network" in each and "region" not in each:
            source = each["settings"]["model"]
            named = f"{source}, " * (source in own_words())
            said.append(
                f"The network of {each['name']} ({named}SHA-256 {each['network']['digest'][:12]}) was frozen."
            )
    return " ".join(said)


def _training(result: Result) -> str:
    by_view = defaultdict(list)
    for view, _, kind in (name.rpartition(".") for name in result["members"]):
        by_view[view].append(MEMBERS.get(kind, kind))
    members = "The members were " if len(result["members"]) > 1 else "The only member was "
    members += "; ".join(
        listing(kinds) + (view and f" on the view {view}") for view, kinds in by_view.items()
    )
    where = "the training set" if result["test"] else "the training cases of each outer fold"
    sample = f" on a sample of up to {result['tune_rows']:,} cases" if result["tune_rows"] else ""
    balanced = (
        " Classes were weighted inversely to their size." if result["class_weight"] == "balanced" else ""
    )
    return (
        f"{members}. Imputation, encoding{_scaling(result)}and all "
        f"settings were learnt from {where} alone; settings were chosen by "
        f"{_tuning_scores(result)} in an inner {result['folds']}-fold cross-validation{sample}."
        f"{_on_many_rows(result)}{balanced}{_savings(result)}"
    )


def _savings(result: Result) -> str:
    def kinds(names: list[str]) -> str:
        return listing(list(dict.fromkeys(MEMBERS.get(kind_of(name).name, name) for name in names)))

    said = []
    if result.get("budget"):
        said.append(f"The job had a budget of {result['budget']:,g} seconds of CPU time.")
    if result.get("cut"):
        said.append(f"To save time, the search, the rows or the rounds were cut for {kinds(result['cut'])}.")
    if result.get("left_out"):
        said.append(f"To save time, some or all fits left out {kinds(result['left_out'])}.")
    elif result["lean"]:
        said.append("Each fit left out the slowest members, as far as its log loss allowed.")
    return "".join(f" {sentence}" for sentence in said)


def _scaling(result: Result) -> str:
    if all(kind_of(name).takes == "table" for name in result["members"]):
        return " "
    which = ", as suited each fit and view" * (len(result["scaled"]) > 1)
    return (
        f", scaling (numeric features were {' or '.join(_SCALES[name] for name in result['scaled'])}{which}) "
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
    return listing(named or [METRICS[headline_metric(result)].title.lower()])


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
    graded = " Where the order of the classes helped, a cumulative logit of the members' grades was mixed in."
    graded *= result["ordinal"] and len(result["classes"]) > 2
    return (
        "Class memberships were fused by Bayes' rule, with a weight for each member and an offset for each class "
        f"fitted to {source}.{graded}"
    )


def _deciding(result: Result) -> str:
    if "decision" not in result:
        return ""
    asked = result["decision"]["asked"]
    where = "in training" if result["test"] else "anew inside each outer fold"
    rank = "the conformal order statistic"
    if asked["confidence"]:
        rank = f"the Neyman-Pearson order statistic at a confidence of {asked['confidence']:g}"
    units = f", with one score for each group ({asked['per_group']})" if asked["per_group"] else ""
    units = units or ", with each group counting once" * bool((result["test"] or result)["linked"])
    sets = " Prediction sets were class-conditional." if asked["coverage"] else ""
    return (
        f"Thresholds for {asked_of_rule(result)} were fitted {where}, as {rank} of held-out posteriors{units}.{sets} "
        "The same cases also fitted the fusion, so the guarantee is approximate."
    )


def _measuring(result: Result) -> str:
    pooled = "" if result["test"] else "Predictions were pooled over the outer folds. "
    averaged = "Metrics were averaged over the repeats. " if result["repeats"] > 1 else ""
    macro = "AUC is the mean of each class against the rest. " if len(result["classes"]) > 2 else ""
    if isinstance(result["positive"], list):
        macro += (
            f"The classes {listing(result['positive'])} were positive, and their posteriors were summed. "
        )
    return (
        f"{pooled}{averaged}{macro}The 95% intervals are percentiles of {result['resamples']:,} bootstrap resamples "
        f"of the {'groups' if result['groups'] else 'cases'}, paired for differences; that of a rate is widened "
        "to Clopper and Pearson's, at the effective number of cases, where that is wider. The calibration's "
        "slope and intercept (with the slope held at 1) come from logistic regressions on the stated log odds, "
        "with cluster-robust intervals."
    )


def _extras(result: Result) -> str:
    said = []
    if "by" in result:
        said.append(
            f"Subgroups by {listing(list(result['by']))} were not corrected for multiple comparisons."
        )
    if result["sites"] and result["method"] == "leave-one-group-out":
        said.append(f"The intervals within a {result['sites']} resample its cases.")
    if "prevalence" in result:
        said.append(
            f"Predictive values and net benefit were computed for a prevalence of "
            f"{100 * result['prevalence']['prevalence']:g}%, assuming the same sensitivity and specificity."
        )
    if found := result.get("importance"):
        said.append(
            f"Importance is the rise of the log loss of {found['rows']:,} held-out cases when features were taken from "
            f"other cases, over {counted(found['shuffles'], 'shuffle')}."
        )
    return " ".join(said)


def _software(result: Result) -> str:
    return f"Software: {result['written_by']}, seed {result['seed']}."
