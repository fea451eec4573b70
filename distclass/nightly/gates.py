"""Decides whether a run may be published, and says why not."""

from collections.abc import Collection

from distclass.errors import DistclassError, quoted
from distclass.evaluation.folder import CLEAR_MARGIN
from distclass.model.domain import describe_causes
from distclass.nightly.changes import Compared
from distclass.nightly.job_file import JobFile
from distclass.nightly.record import Counts, Gate
from distclass.scoring.tally import FEWEST_OFFENDING
from distclass.store.formats import Json
from distclass.store.targets import column_of

_MOST_SHRINKAGE = 0.1
_LOST_RUN = "last_run_unreadable"
_WORDING = {
    "max_failed": "rows failed",
    "max_failed_new": "new and replaced rows failed",
    "max_unfamiliar": "new and replaced rows are unlike the training rows",
    "max_removed": "rows of the last run are gone",
    "max_changed": "rows changed their label or decision",
}


def judge(
    job: JobFile,
    counts: Counts,
    compared: Compared,
    *,
    unfamiliar: int,
    models: Json | None,
    empty_parts: Collection[str],
    is_rolling: bool,
    is_pinned: bool,
    is_last_run_lost: bool,
    target: str = "",
) -> dict[str, Gate]:
    """Hold a run to its limits, for one target. One that the job file gives is strict; a default makes allowances.

    `models` is as `compare_models` gives it for that target.
    """
    limits, marked, previous = job.gates, compared.marked, compared.previous
    changes = counts.changes.targets.get(target, counts.changes)
    new, in_both = changes.added + changes.replaced, changes.changed + changes.unchanged
    before, verdict = changes.removed + in_both, models and models["verdict"]

    def gate(name: str, rows: int, of: int, by_default: bool = True) -> Gate:
        """Judge a share. A default limit trips only on enough rows, and if `by_default`."""
        may_trip = name in job.own_gates or (by_default and rows >= FEWEST_OFFENDING)
        return _gate(limits[name], rows, of, may_trip)  # type: ignore[literal-required]

    removed = _gate(limits["max_removed"], changes.removed, before)
    changed = max(changes.changed, changes.changed_decisions or 0)
    if "max_removed" not in job.own_gates:
        net = changes.removed - changes.added
        if is_rolling:
            removed = _gate(limits["max_removed"], changes.removed, before, False)
        elif not removed.tripped and net >= FEWEST_OFFENDING and net > _MOST_SHRINKAGE * before:
            removed = _gate(_MOST_SHRINKAGE, net, before)
    # A model that is better, or pinned, may change its mind. That excuses no change in the data.
    is_trusted = verdict == "better" or is_pinned
    if "max_changed" not in job.own_gates:
        changed = min(changed, marked[column_of(target, "changed and replaced" if is_trusted else "changed")])
    newly_empty = len(set(empty_parts) - set(previous.record.empty_parts if previous else ()))
    lost, validated, fall = (models["lost"], models["rows"], models["fall"]) if models else (0, 0, 0.0)
    gates = {
        "max_failed": _gate(limits["max_failed"], counts.failed, counts.rows),
        # With no published run all rows are new, and `max_failed` speaks for them.
        "max_failed_new": gate("max_failed_new", marked["new and failed"], new, previous is not None),
        "max_unfamiliar": gate("max_unfamiliar", unfamiliar, new),
        "max_removed": removed,
        "max_changed": gate("max_changed", changed, in_both),
        "empty_parts": _gate(0 if limits["empty_parts"] else None, newly_empty, len(empty_parts)),
        "worse_model": Gate(
            CLEAR_MARGIN if limits["worse_model"] else None, lost, validated, fall, verdict == "worse"
        ),
    }
    if is_last_run_lost and (limits["max_removed"] is not None or limits["max_changed"] is not None):
        gates[_LOST_RUN] = Gate(None, 0, 0, 0.0, tripped=True)
    return gates


def worst(judged: Collection[dict[str, Gate]]) -> dict[str, Gate]:
    """Take each gate from the target that fares worst at it, so that a run must pass for all."""
    names = next(iter(judged))
    return {
        name: max((each[name] for each in judged), key=lambda gate: (gate.tripped, gate.share))
        for name in names
    }


def _gate(limit: float | None, rows: int, of: int, may_trip: bool = True) -> Gate:
    share = rows / of if of else 0.0
    return Gate(limit, rows, of, share, tripped=may_trip and limit is not None and share > limit)


class GateTripped(DistclassError):
    """A run finished, and was kept but not published. `result` is what `run` would have returned."""

    exit_status = 3

    def __init__(self, result: Json) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        gates = {name: Gate(**gate) for name, gate in self.result["gates"].items()}
        reasons = "; ".join(self._reason(name, gate) for name, gate in gates.items() if gate.tripped)
        return (
            f"Nothing was published: {reasons}.\n"
            f"See {self.result['report']}; `distclass run JOB --accept {self.result['run_id']}` publishes the run."
        )

    def _reason(self, name: str, gate: Gate) -> str:
        if name == _LOST_RUN:
            return "the last run cannot be read, so what was removed or changed is unknown"
        if name == "empty_parts":
            return f"a part of 0 bytes may have lost its rows ({name}): {quoted(self.result[name], most=3)}"
        own, where = self.result, ""
        for target, each in self.result.get("targets", {}).items():
            if name in ("worse_model", "max_changed") and Gate(**each["gates"][name]) == gate and not where:
                own, where = each, f" for {target!r}"
        if name == "worse_model":
            old, new = (own["models"][side] for side in ("old", "new"))
            rows = f"{gate.of:,} validation rows{where}"
            figures = " and ".join(f"{key} {new[key]:.1%} against {old[key]:.1%}" for key in new)
            return f"the model is worse than the published one on {rows} ({name}): {figures}"
        is_net = name == "max_removed" and gate.rows < self.result["removed"]
        rows = f"{gate.rows:,} of {gate.of:,} {_WORDING[name]}{where}{', net of those added' * is_net}"
        causes = (
            f": {describe_causes(self.result['new_unfamiliar']['causes'])}"
            if name == "max_unfamiliar"
            else ""
        )
        return f"{rows} ({gate.share:.1%}, and {name} is {gate.limit:g}){causes}"
