"""Gates: the limits that a run must keep to if it is to be published."""

from typing import Any

from distclass.errors import DistclassError
from distclass.options.declared import Gates

_LOST_RUN = "last_run_unreadable"
_WORDING = {
    "max_failed": "rows failed",
    "max_removed": "rows of the last run are gone",
    "max_changed": "rows changed their label",
}


class GateTripped(DistclassError):
    """A run finished, and was kept but not published. `result` is what `run` would have returned."""

    exit_status = 3

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        reasons = "; ".join(
            _reason(name, gate) for name, gate in self.result["gates"].items() if gate["tripped"]
        )
        return (
            f"Nothing was published: {reasons}.\n"
            f"See {self.result['report']}; `distclass run JOB --accept {self.result['run_id']}` publishes the run."
        )


def judge(gates: Gates, counts: dict[str, Any], is_last_run_lost: bool = False) -> dict[str, dict[str, Any]]:
    """A gate that needs the last run cannot be passed without it."""
    in_both = counts["changed"] + counts["unchanged"]
    judged = {
        "max_failed": _gate(gates["max_failed"], counts["failed"], counts["rows"]),
        "max_removed": _gate(gates["max_removed"], counts["removed"], counts["removed"] + in_both),
        "max_changed": _gate(gates["max_changed"], counts["changed"], in_both),
    }
    if is_last_run_lost and (gates["max_removed"] is not None or gates["max_changed"] is not None):
        judged[_LOST_RUN] = _gate(None, 0, 0) | {"tripped": True}
    return judged


def any_tripped(judged: dict[str, dict[str, Any]]) -> bool:
    return any(gate["tripped"] for gate in judged.values())


def _reason(name: str, gate: dict[str, Any]) -> str:
    if name == _LOST_RUN:
        return "the last run cannot be read, so what was removed or changed is unknown"
    return (
        f"{gate['rows']:,} of {gate['of']:,} {_WORDING[name]} "
        f"({gate['share']:.1%}, and {name} is {gate['limit']:g})"
    )


def _gate(limit: float | None, rows: int, of: int) -> dict[str, Any]:
    share = rows / of if of else 0.0
    return {
        "limit": limit,
        "rows": rows,
        "of": of,
        "share": share,
        "tripped": limit is not None and share > limit,
    }
