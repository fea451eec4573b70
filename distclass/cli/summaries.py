"""Results as text for people."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distclass.messages import WRAPPED, counted
from distclass.report import wording
from distclass.report.wording import Result

_MOST_LISTED = 12
_CAUSES = {
    "data": "because the data did",
    "model": "because the model did",
    "both": "where data and model both did",
    "retry": "because the row failed in one run only",
    "unknown": "for a cause that the predictions do not show",
}


def _each_target(result: Result, lines: Callable[[Result], Iterator[str]]) -> Iterator[str]:
    """Give the lines of the only label, or those of each target under its name."""
    if "targets" not in result:
        yield from lines(result)
    for name, own in result.get("targets", {}).items():
        yield from ("", f"Target {name}:", *(line and f"  {line}" for line in lines(own)))


def _first(result: Result) -> Result:
    """Give a result that has the keys of a single label, for what all targets share."""
    return next(iter(result["targets"].values())) if "targets" in result else result


def store(result: Result) -> Iterator[str]:
    failed = f", {result['failed']:,} failed" if result["failed"] else ""
    yield f"Feature store {result.get('store', result.get('path'))}: {result['rows']:,} rows{failed}"
    if result.get("skipped"):
        yield f"Skipped {result['skipped']:,} files that are not images."
    if "preview" in result:
        yield f"Preview: {result['preview']}"
    yield from _data(result)


def explanations(result: Result) -> Iterator[str]:
    yield f"Explained the first {result['rows']:,} of {counted(result['of'], 'case')}, {result['failed']:,} failed"
    yield f"Maps and bars, which identify patients: {result['page']}"


def model(result: Result) -> Iterator[str]:
    if result.get("fusion") == "none":
        yield f"Wrapped model {result['model_id']} in {result.get('model', result.get('path'))}"
        yield f"Classes: {_some(list(result['classes']))}; {_params(result['members']['onnx']['params'])}"
        yield f"Features: {_some(result['columns'])}"
        yield WRAPPED
        return
    size = counted(len(result["targets"]), "target") if "targets" in result else f"{result['rows']:,} rows"
    yield f"Model {result['model_id']} in {result.get('model', result.get('path'))}: {size}"
    yield from _data(result)
    yield from [""] * ("targets" not in result)
    yield from _each_target(result, _members)


def _members(result: Result) -> Iterator[str]:
    rows = [
        (name, _params(member["params"]), f"{member['cv_accuracy']:.1%}", f"{member['weight']:.2f}")
        for name, member in result["members"].items()
    ]
    fused = ("fused", result["fusion"], f"{result['cv_accuracy']:.1%}", "")
    if result["left_out"]:
        yield f"Left out, to save time: {', '.join(result['left_out'])}."
    if result["held_out_rows"]:
        yield f"These scores are of the {result['held_out_rows']:,} rows that fitted the fusion: use `evaluate`."
    else:
        yield f"These scores chose the settings ({result['folds']} folds), so they run high: use `evaluate`."
    score = "cv balanced accuracy" if result["class_weight"] == "balanced" else "cv accuracy"
    yield from table([("member", "settings", score, "weight"), *rows, fused], text_columns=2)
    if rule := result.get("decision"):
        yield from ("", *_rule(rule))


def _rule(rule: Result) -> Iterator[str]:
    cuts, cases = rule["thresholds"], counted(rule["cases"], "group" if rule["asked"]["per_group"] else "row")
    if "positive_from" in cuts:
        low, high = cuts["negative_below"], cuts["positive_from"]
        yield (
            f"Decision: positive from a posterior of {wording.posterior(high)}"
            + f", review from {wording.posterior(low)}" * (low < high)
        )
    if "plausible_from" in cuts:
        floors = [f"{name} {wording.posterior(cut)}" for name, cut in cuts["plausible_from"].items()]
        yield f"Plausible from a posterior of: {_some(floors)}"
    rates = [
        f"{key} {rule[key]:.1%}"
        for key in ("sensitivity", "specificity", "review")
        if rule.get(key) is not None
    ]
    rates += [f"{rule['set_size']:.2f} plausible classes"] if "set_size" in rule else []
    yield f"On the {cases} that fitted the rule: {', '.join(rates)}"


def predictions(result: Result) -> Iterator[str]:
    where = result.get("predictions", result.get("path"))
    yield f"Predictions in {where}: {result['rows']:,} rows, {result['failed']:,} failed, by model {result['model_id']}"
    yield from _each_target(result, _answers)


def _answers(result: Result) -> Iterator[str]:
    yield f"Predicted: {_counts(result['predicted'])}"
    if result.get("unfamiliar"):
        yield f"Unlike the training rows: {counted(result['unfamiliar'], 'row')}"
    if "decided" in result:
        yield f"Decided: {_counts(result['decided'])}"
    if result.get("labelled"):
        doubt = ", which may include training rows" * (result["known"] is None)
        yield f"Accuracy: {result['accuracy']:.2%} of {result['labelled']:,} labelled rows{doubt}"
    if result.get("known"):
        yield f"Known from training, and in no figure: {counted(result['known'], 'labelled row')}"
    if groups := result.get("per_group"):
        accuracy = f"; accuracy {groups['accuracy']:.2%}" if groups.get("labelled") else ""
        yield f"Per group ({groups['rule']}), {groups['groups']:,} groups: {_counts(groups['predicted'])}{accuracy}"
        if "decided" in groups:
            yield f"Decided per group: {_counts(groups['decided'])}"


def demo(result: Result) -> Iterator[str]:
    yield from model(result["train"])
    yield ""
    yield from predictions(result["predict"])
    yield ""
    yield f"Open the report: {result['report']}"


def plan(result: Result) -> Iterator[str]:
    threads = f"{result['threads']} worker thread{'s' * (result['threads'] != 1)}"
    yield f"Plan for {result['rows']:,} rows of {result['features']:,} features on {threads}. Nothing was written."
    lines = [
        (
            step["name"],
            f"{step['tasks']:,}",
            f"{step['memory_per_task'] / 2**20:,.0f} MB",
            _duration(step["seconds"]),
        )
        for step in [*result["steps"], {**result, "name": "all"}]
    ]
    yield from table([("step", "tasks", "memory a task", "rough time"), *lines])


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> Iterator[str]:
    """Aligned columns: text to the left, then figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if place < text_columns else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def _data(result: Result) -> Iterator[str]:
    targets, result = result.get("targets", {"": result}), _first(result)
    yield f"Features ({result['features']:,}): {_some(result['columns'])}"
    if "views" in result:
        yield f"Views: {_counts({name: view['features'] for name, view in result['views'].items()})}"
    if result["set_aside"]:
        yield f"Set aside: {_some([f'{name} ({why})' for name, why in result['set_aside'].items()])}"
    for name, own in targets.items():
        yield f"Classes{name and f' of {name}'}: {_counts(own['classes']) or 'none'}"
    said = wording.grouping({"linked_by": {}} | result)
    is_unlinked = "linked_by" not in result and not result["grouped_by"]  # a store
    yield "Patients and copies are linked in training" if is_unlinked else said[0].upper() + said[1:]


def _params(params: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in params.items()
    )


def _counts(counts: dict[str, int]) -> str:
    return _some([f"{name} ({count:,})" for name, count in counts.items()])


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def evaluation(result: Result) -> Iterator[str]:
    first = _first(result)
    yield f"Evaluated {counted(result['rows'], 'row')} by {wording.design(first)}, {wording.grouping(first)}"
    yield ""
    yield from _overview(result) if "targets" in result else _figures(result)
    yield f"Its cases, which identify patients: {result['report']}/cases.html"
    yield f"Report: {result['report']}/report.html"


def _overview(result: Result) -> Iterator[str]:
    columns, lines = wording.overview(result), []
    for name, own in (*result["targets"].items(), (None, result)):
        cells = (
            (wording.estimate(entries[name], key) if key == "auc" else wording.value(key, entries[name][key]))
            if name in entries
            else ""
            for (_, key), entries in columns.items()
        )
        lines.append((name or "mean", f"{own['rows']:,}" if name else "", *cells))
    yield from (*table([("target", "Rows", *(title for title, _ in columns)), *lines]), "")


def _figures(result: Result) -> Iterator[str]:
    metrics = [name for name in wording.COMPARED if name in result["fused"]]
    entries = {**result["members"], "fused": result["fused"], "majority": result["baseline"]}
    rows = [(name, *(wording.value(key, entry[key]) for key in metrics)) for name, entry in entries.items()]
    yield from table([("", *(wording.METRICS[name].title for name in metrics)), *rows])
    yield ""
    if views := result.get("views"):
        metric = wording.headline_metric(result)
        lines = [
            (name, wording.value(metric, views[name]["alone"][metric]), wording.view_gain(result, name))
            for name in views
        ]
        yield from (
            *table([("view", f"{wording.METRICS[metric].title} alone", "It adds, in points"), *lines]),
            "",
        )
    if "by" in result:
        yield from (*_subgroups(result), "")
    if parts := wording.important_parts(result)[:_MOST_LISTED]:
        lines = [
            (
                name,
                wording.change("log_loss", entry["log_loss"]),
                wording.change("accuracy", entry["accuracy"]),
            )
            for _, name, entry in parts
        ]
        yield from (*table([("shuffled", "Log loss rises by", "Points of accuracy lost"), *lines]), "")
    yield from wording.verdict(result)
    yield from wording.at_prevalence(result)


def _subgroups(result: Result) -> Iterator[str]:
    lines = [
        (
            column,
            level,
            f"{entry['rows']:,}",
            *(wording.value(key, own[key]) for key, own in wording.leading(result, entry).items()),
        )
        for column, level, entry in wording.subgroups(result)
    ]
    titles = [wording.title(result, key) for key in wording.leading(result, result["fused"])]
    yield from table([("", "", "Rows", *titles), *lines], text_columns=2)


def run(result: Result) -> Iterator[str]:
    for name, step in result["steps"].items():
        yield f"[{name}] {'is up to date' if step['skipped'] else 'done'}: {_step_outcome(name, step)}"
    if result.get("unpinned"):
        yield "Unpinned: the next run uses the job's own model."
    if "run_id" not in result:
        return
    yield f"Run {result['run_id']}: {'published' if result['published'] else 'kept, but not published'}"
    yield from _pin(result)
    yield from predictions(result)
    yield f"Work: {result['extracted']:,} images decoded, {result['scored']:,} rows scored"
    if result["previous"]:
        yield from _changes(result)
        if "targets" in result:
            yield f"Changed labels: {_counts({name: own['changed'] for name, own in result['targets'].items()})}"
    if shares := result["new_shares"]:
        estimated = _some([f"{name} {share:.1%}" for name, share in shares["estimated"].items()])
        yield f"Estimated class shares of the {shares['rows']:,} new rows, if only the shares have shifted: {estimated}"
    if result["drifted"]:
        yield f"Features that have drifted from the training rows: {result['drifted']:,}"
    yield f"Report: {result['report']}"


def _pin(result: Result) -> Iterator[str]:
    if result["pinned"]:
        yield f"Pinned: runs keep the model of run {result['pinned']}, until --unpin"


def diff(result: Result) -> Iterator[str]:
    for name in ("old", "new"):
        side = result[name]
        model = f", by model {side['model_id']}" if side["model_id"] else ""
        yield f"{name.title()}: {side['predictions']}, {side['rows']:,} rows{model}"
    yield from _changes(result) if "targets" in result else ()
    yield from _each_target(result, _differences)


def _differences(result: Result) -> Iterator[str]:
    yield from _changes(result)
    if result["changed"]:
        moves = [(_label(t["from"]), _label(t["to"]), f"{t['rows']:,}") for t in result["transitions"]]
        yield from ("", *table([("from", "to", "rows"), *moves[:_MOST_LISTED]], text_columns=2), "")
        examples = [
            (str(row["id"]), _label(row["old_label"]), _label(row["new_label"]), row["cause"])
            for row in result["examples"]
        ]
        yield from table([("id", "from", "to", "cause"), *examples], text_columns=4)
    if result["changes"]:
        yield f"Every change is in {result['changes']}"
    elif result["changed"] > len(result["examples"]):
        yield f"and {result['changed'] - len(result['examples']):,} more; --out FILE writes them all"
    if paired := result["paired"]:
        about = f", with {wording.positive_of(paired)} as the positive class" * (
            paired["positive"] is not None
        )
        yield from ("", f"On the {paired['rows']:,} cases of both evaluations{about}:", *_paired(paired))


def _paired(paired: Result) -> Iterator[str]:
    pooled = ["auc", "positive_auc"] * ("within_auc" in paired["new"])  # across sites it misleads
    of_label = [key for key in (*wording.COMPARED, "within_auc") if key not in pooled]
    lines, of_rule = [], ["sensitivity", "specificity", "review", "set_size"]
    for whose, part, keys in (
        ("", paired, of_label),
        ("Rule: ", paired.get("decision", {}), of_rule),
    ):
        gain = part.get("new_minus_old", {})
        for key in filter(gain.__contains__, keys):
            sides = [wording.value(key, part[side][key]) for side in ("old", "new")]
            change = wording.change(key, gain[key]), wording.change_span(key, gain["intervals"][key])
            lines.append((whose + wording.METRICS[key].title, *sides, *change))
    yield from table([("", "old", "new", "new − old", "95% interval"), *lines])


def _job_output(result: Result) -> Iterator[str]:
    runs = result["runs"]
    yield f"Job output {result['path']}: {len(runs):,} runs, {len(result['models']):,} models"
    yield f"Published: {result['predictions'] or 'nothing yet'}"
    yield from _pin(result)
    words = ("run_id", "model_id", "status")
    counts = ("rows", "failed", "scored", "added", "removed", "changed")
    lines = [
        (*(each[key] for key in words), *(f"{each[key]:,}" for key in counts)) for each in reversed(runs)
    ]
    if lines:
        yield from ("", *table([("run", "model", "status", *counts), *lines], text_columns=3))


def _step_outcome(name: str, step: Result) -> str:
    if name in ("evaluate", "validate"):
        what, figures = ("mean accuracy", step["mean"]) if "mean" in step else ("accuracy", step["fused"])
        return f"{what} {figures['accuracy']:.1%}, in {step['report']}"
    if name == "train":
        return f"model {step['model_id']} in {step['model']}"
    return f"{step['rows']:,} rows in {step['store']}"


def _changes(result: Result) -> Iterator[str]:
    yield "Changes: " + ", ".join(
        f"{result[key]:,} {key}" for key in ("added", "removed", "changed", "unchanged")
    )
    for cause, rows in result["causes"].items():
        if rows:
            yield f"  {rows:,} changed {_CAUSES[cause]}"
    if result["changed_decisions"] is not None:
        moves = [
            f"{_label(each['from'])} to {_label(each['to'])} ({each['rows']:,})"
            for each in result["decision_transitions"]
        ]
        yield f"Changed decisions: {result['changed_decisions']:,}{': ' if moves else ''}{_some(moves)}"


def _label(label: Any) -> str:
    return "(failed)" if label is None else str(label)


def inspected(result: Result) -> Iterator[str]:
    kinds = {"feature store": store, "model": model, "predictions": predictions, "job output": _job_output}
    yield from kinds[result["kind"]](result)
    for target, own in result.get("targets", {"": result}).items():
        for name, lines in own.get("explained", {}).items():
            yield from ("", f"{name}{target and f', for {target}'}:", *lines)
    if result["verified"]:
        yield "Verified: every byte was read, and all checksums match."
