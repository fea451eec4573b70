"""An evaluation's result in words, for its page and for the terminal. All of it is plain text.

`--help` imports it, so it imports no library.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from distclass.messages import counted, either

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
    "positive_auc": Metric("AUC of the positive class"),
    "log_loss": Metric("Log loss"),
    "brier": Metric("Brier score"),
}
COMPARED = list(METRICS)  # what tables of the members show
METRICS |= {
    "linear_kappa": Metric("Linear kappa"),
    "within_auc": Metric("AUC within sites"),
    "average_precision": Metric("Average precision"),
    "ppv": Metric("Positive predictive value", True),
    "npv": Metric("Negative predictive value", True),
    "calibration_intercept": Metric("Calibration intercept"),
    "calibration_slope": Metric("Calibration slope"),
    "review": Metric("Sent to review", True),
    "ruled_in": Metric("Positives found without a review", True),
    "ruled_out": Metric("Others cleared without a review", True),
    "set_size": Metric("Plausible classes a case"),
    "single": Metric("Cases with one plausible class", True),
    "empty": Metric("Cases with none", True),
}


_UNKNOWN = "–"
_CLEAR_GAIN, _CLEARLY_MORE = 0.02, 0.1


def headline_metric(result: Result) -> str:
    """Name the metric that the settings were chosen for."""
    return "balanced_accuracy" if result["class_weight"] == "balanced" else "accuracy"


def positive_of(result: Result) -> str | None:
    """Spell the positive class, or the several."""
    return None if result["positive"] is None else either(result["positive"])


def auc_metric(result: Result) -> str:
    return "positive_auc" if "positive_auc" in result["fused"] else "auc"


def has_threshold(result: Result) -> bool:
    return "sensitivity" in result.get("decision", ())


def has_band(result: Result) -> bool:
    """Tell whether cases go to review: those between two thresholds, or unfamiliar ones."""
    if not has_threshold(result):
        return False
    rule = result["decision"]
    return bool(rule["review"]) or all(rule["asked"][key] for key in ("sensitivity", "specificity"))


def leading(result: Result, entry: Result) -> dict[str, Result]:
    """Choose the few metrics that a reader looks at first, each with the part of `entry` that holds it."""
    if result["positive"] is None:
        return dict.fromkeys((headline_metric(result), "auc"), entry)
    rates = ["sensitivity", "specificity", *["review"] * has_band(result)]
    unknown = dict.fromkeys(rates) | {"intervals": dict.fromkeys(rates)}
    return {auc_metric(result): entry} | dict.fromkeys(
        rates, entry.get("decision", unknown) if has_threshold(result) else entry
    )


def title(result: Result, metric: str) -> str:
    """Name a leading metric."""
    is_of_rule = has_threshold(result) and metric in ("sensitivity", "specificity")
    name = f"Rule's {metric}" if is_of_rule else METRICS[metric].title
    return name + " (groups)" * ((is_of_rule or metric == "review") and result["decision"]["of"] == "groups")


def subgroups(result: Result) -> list[tuple[str, str, Result]]:
    """List all cases and then each subgroup: the column, the value, and the figures."""
    whole = result["fused"] | {
        key: result[key] for key in ("rows", "groups", "classes", "decision") if key in result
    }
    by = result.get("by", {})
    return [
        ("", "All", whole),
        *((column, *level) for column, levels in by.items() for level in levels.items()),
    ]


def overview(result: Result) -> dict[tuple[str, str], dict[str | None, Result]]:
    """Choose the columns of the table of targets, by title and metric. Each has the entries that hold that metric.

    They are by target, and None is the mean of all.
    """
    found: dict[tuple[str, str], dict[str | None, Result]] = {}
    for name, own in result["targets"].items():
        everyone = subgroups(leading_result(own))[0][2]
        keys = ("auc", "within_auc", "accuracy", "balanced_accuracy", "weighted_kappa")
        for metric, entry in (
            dict.fromkeys(filter(everyone.__contains__, keys), everyone) | leading(own, everyone)
        ).items():
            found.setdefault((title(own, metric), metric), {})[name] = entry
            found[title(own, metric), metric] |= {None: result["mean"]} if metric in result["mean"] else {}
    return dict(sorted(found.items(), key=lambda item: not item[0][1].endswith("auc")))


def percent(share: float | None, digits: int = 1) -> str:
    return _UNKNOWN if share is None else f"{share:.{digits}%}"


def decimal(value: float | None, digits: int = 3) -> str:
    return _UNKNOWN if value is None else f"{value:z.{digits}f}".replace("-", "−")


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


def estimate(entry: Result, metric: str, named: bool = False) -> str:
    """Give a figure with its interval, which the first of a text has `named`."""
    if entry[metric] is None:
        return "not defined"
    interval = span(metric, entry["intervals"][metric])
    return value(metric, entry[metric]) + (f" ({'95% interval ' * named}{interval})" if interval else "")


def grouping(result: Result) -> str:
    """Say what keeps rows together, from the keys `grouped_by` and `linked_by` of any verb's result."""
    found = [f"{name} ({counted(rows, 'row')})" for name, rows in result["linked_by"].items()]
    said = [f"grouped by {result['grouped_by']}"] * bool(result["grouped_by"])
    return ", and ".join([*said, f"linked by {listing(found)}"] if found else said) or "not grouped"


def leading_result(result: Result) -> Result:
    """Put the figures of the groups in place of those of the rows, if groups have verdicts."""
    if "per_group" not in result:
        return result
    return result | {
        key: value for key, value in result["per_group"].items() if key not in ("groups", "decision")
    }


def design(result: Result) -> str:
    times = f", repeated {result['repeats']} times" if result["repeats"] > 1 else ""
    if result["method"] == "validation":
        return f"validation of the model {result['model_id']}"
    if result["test"]:
        return f"a separate test set{times}"
    kind = f"{result['outer_folds']}-fold" if result["method"] == "cross-validation" else result["method"]
    kind = f"leave-one-{result['sites']}-out" if kind == "leave-one-site-out" else kind
    return f"nested {kind} cross-validation{times}"


def verdict(result: Result) -> Iterator[str]:
    """Say what was found, the most important first."""
    yield from lead(result)
    yield from differences(result)
    yield from standing(result)


def lead(result: Result) -> Iterator[str]:
    result = leading_result(result)
    fused, positive = result["fused"], positive_of(result)
    sites = result["sites"] if "within_auc" in fused else None
    if positive is None:
        yield _on_accuracy(result)
    else:
        metric, where = (
            ("within_auc", f"within each held-out {sites}") if sites else (auc_metric(result), _where(result))
        )
        yield f"The fused classifier's AUC for “{positive}” {where} is {estimate(fused, metric, named=True)}."
        if fused[metric] is None:
            yield f"It takes cases both of that class and of others{f', in one {sites}' * bool(sites)}."
        if not has_threshold(result):
            rates = estimate(fused, "sensitivity"), estimate(fused, "specificity")
            yield f"Its sensitivity is {rates[0]}, and its specificity {rates[1]}."
            yield from _at_share(result)
    if "decision" in result:
        yield from _on_the_rule(result)


def differences(result: Result) -> Iterator[str]:
    for column, levels in result.get("by", {}).items():
        yield from _on_subgroups(result, column, levels)


def standing(result: Result) -> Iterator[str]:
    of_rows, result = result, leading_result(result)
    metric, fused, baseline = headline_metric(result), result["fused"], result["baseline"]
    if result["positive"] is not None:
        yield _on_accuracy(result)
    yield (
        f"That {METRICS[metric].title.lower()} is {_compared(fused, baseline, metric)} always answering "
        f"“{baseline['label']}”, which scores {value(metric, baseline[metric])} ({_gain(baseline, metric)})."
    )
    if len(result["members"]) > 1:
        name, best = max(result["members"].items(), key=lambda item: item[1][metric])
        yield (
            f"It is {_compared(fused, best, metric)} its best member, {name}, at {value(metric, best[metric])} "
            f"({_gain(best, metric)})."
        )
    if "per_group" in result:
        yield f"Row by row, its {METRICS[metric].title.lower()} is {estimate(of_rows['fused'], metric)}."


def asked_of_rule(result: Result) -> str:
    asked = result["decision"]["asked"]
    return listing(
        [
            f"a {key} of {100 * asked[key]:g}%"
            for key in ("sensitivity", "specificity", "coverage")
            if asked[key]
        ]
    )


def posterior(threshold: float) -> str:
    """Give three digits, counted from 1 if it is nearer to that."""
    rest = 1 - threshold
    return f"{threshold:.{2 - math.floor(math.log10(rest)) if 0 < rest < 0.1 else 3}g}"


def _where(result: Result) -> str:
    """Nobody but the user can promise that a stored model is given new cases."""
    what = "groups" if "per_group" in result else "cases"
    return f"on these {what}" if result["method"] == "validation" else f"on held-out {what}"


def _at_share(result: Result) -> Iterator[str]:
    """Give the rates at a lower threshold, where the likeliest class misses positives because they are rare."""
    found, plain = result["at_share"], result["fused"]["sensitivity"]
    if plain is not None and found["sensitivity"] - plain >= _CLEARLY_MORE:
        advice = "" if result["fusion"] == "none" else " --sensitivity stores a threshold in the model."
        yield (
            f"From a threshold of {posterior(found['threshold'])}, which suits the share of “{positive_of(result)}”, "
            f"its sensitivity is {estimate(found, 'sensitivity')}, and its specificity "
            f"{estimate(found, 'specificity')}.{advice}"
        )


def _on_accuracy(result: Result) -> str:
    metric = headline_metric(result)
    whose = "By the likeliest class, its" if has_threshold(result) else "The fused classifier's"
    found = estimate(result["fused"], metric, named=result["positive"] is None)
    return f"{whose} {METRICS[metric].title.lower()} {_where(result)} is {found}."


def _on_the_rule(result: Result) -> Iterator[str]:
    rule = result["decision"]
    asked, units = rule["asked"], "groups" if rule["of"] == "groups" else "cases"
    for key in ("sensitivity", "specificity") if has_threshold(result) else ():
        whose = (
            f"Its decision rule's {key}" + " for groups" * (units == "groups")
            if key == "sensitivity"
            else f"Its {key}"
        )
        yield f"{whose} is {estimate(rule, key)}{_against(asked[key], rule['intervals'][key])}."
    plain, is_alike = result["fused"], (units == "groups") == ("per_group" in result)
    gains = [(plain[key] or 0) - (rule[key] or 0) for key in ("sensitivity", "specificity") if key in rule]
    if is_alike and gains and min(gains) >= 0 and max(gains) > _CLEAR_GAIN:
        yield "The likeliest class does better here at no cost, so ask for more, or give both rates."
    if has_band(result):
        yield f"It sends {estimate(rule, 'review')} of the {units} to review, and those do not count as errors."
    if rates := {name: rate for name, rate in rule.get("coverage", {}).items() if rate is not None}:
        name = min(rates, key=rates.__getitem__)
        yield (
            f"The plausible classes, {rule['set_size']:.2f} on average, hold the true one least often for “{name}”: "
            f"{percent(rates[name])} of the time{_against(asked['coverage'], rule['intervals']['coverage'][name])}."
        )


def _against(asked: float | None, interval: list[float] | None) -> str:
    if asked is None:
        return ""
    is_short = interval is not None and interval[1] < asked
    return (
        f", clearly short of the {100 * asked:g}% that was asked"
        if is_short
        else f", where {100 * asked:g}% was asked"
    )


def _on_subgroups(result: Result, column: str, levels: Result) -> Iterator[str]:
    """Give the range of every metric over held-out sites, and over other subgroups if two intervals lie apart."""
    for metric in leading(result, result["fused"]):
        entries = {name: leading(result, level)[metric] for name, level in levels.items()}
        known = {name: entry for name, entry in entries.items() if entry["intervals"][metric]}
        if len(known) < 2:
            continue
        is_site = column == result["sites"]
        low, high = (
            pick(
                known,
                key=lambda name: known[name][metric] if is_site else known[name]["intervals"][metric][end],
            )
            for pick, end in ((min, 1), (max, 0))
        )
        if is_site or known[low]["intervals"][metric][1] < known[high]["intervals"][metric][0]:
            subject = title(result, metric).replace("Rule's", "The rule's").replace("Sent", "The share sent")
            ends = [f"{value(metric, known[name][metric])} ({name})" for name in (low, high)]
            how = (
                f"runs, by {column}, from {ends[0]} to"
                if is_site
                else f"differs by {column}: {ends[0]} against"
            )
            yield f"{subject} {how} {ends[1]}."


def _compared(fused: Result, other: Result, metric: str) -> str:
    """With few groups a difference can be uncertain though one figure lies far outside the other's interval."""
    gain, own = other["fused_minus"]["intervals"][metric], fused["intervals"][metric]
    if gain is not None and not gain[0] <= 0 <= gain[1]:
        return "clearly better than" if gain[0] > 0 else "clearly worse than"
    if own is not None and not own[0] <= other[metric] <= own[1]:
        return "better here than" if fused[metric] > other[metric] else "worse here than"
    return "not clearly different from"


def _gain(other: Result, metric: str) -> str:
    gain = other["fused_minus"]
    interval = change_span(metric, gain["intervals"][metric])
    return f"{change(metric, gain[metric])} points{', ' if interval else ''}{interval}"


def at_prevalence(result: Result) -> Iterator[str]:
    if found := result.get("prevalence"):
        own, whose = (found["decision"], "the rule's") if "decision" in found else (found, "the")
        yield (
            f"At a prevalence of {100 * found['prevalence']:g}%, {whose} positive predictive value would be "
            f"{estimate(own, 'ppv')}, and the negative one {estimate(own, 'npv')}."
        )


def important_parts(result: Result) -> list[tuple[str, str, Result]]:
    """List the views, then the families and columns by the loss that their shuffling brings: kind, name, figures."""
    found = result.get("importance", {})
    parts = [
        (kind, name, part)
        for kind in ("views", "families", "columns")
        for name, part in found.get(kind, {}).items()
    ]
    return sorted(parts, key=lambda part: (part[0] != "views", -part[2]["log_loss"]))


def view_gain(result: Result, view: str) -> str:
    """Say what the fusion gains by a view."""
    metric, gain = headline_metric(result), result["views"][view]["without"]["fused_minus"]
    interval = change_span(metric, gain["intervals"][metric])
    return change(metric, gain[metric]) + (f" ({interval})" if interval else "")


def group_rule(result: Result) -> str:
    positive = positive_of(result)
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


def listing(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
