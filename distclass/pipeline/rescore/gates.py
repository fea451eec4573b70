"""Gates: the limits that a run must keep to if it is to be published."""

from typing import Any

from distclass.errors import DistclassError
from distclass.pipeline.rescore.job_tables import Gates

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
            f"{gate['rows']:,} of {gate['of']:,} {_WORDING[name]} "
            f"({gate['share']:.1%}, and {name} is {gate['limit']:g})"
            for name, gate in self.result["gates"].items()
            if gate["tripped"]
        )
        return (
            f"Nothing was published: {reasons}.\n"
            f"See {self.result['report']}; `distclass run JOB --accept {self.result['run_id']}` publishes the run."
        )


def judge(gates: Gates, counts: dict[str, Any]) -> dict[str, dict[str, Any]]:
    in_both = counts["changed"] + counts["unchanged"]
    return {
        "max_failed": _gate(gates.max_failed, counts["failed"], counts["rows"]),
        "max_removed": _gate(gates.max_removed, counts["removed"], counts["removed"] + in_both),
        "max_changed": _gate(gates.max_changed, counts["changed"], in_both),
    }


def any_tripped(judged: dict[str, dict[str, Any]]) -> bool:
    return any(gate["tripped"] for gate in judged.values())


def _gate(limit: float | None, rows: int, of: int) -> dict[str, Any]:
    share = rows / of if of else 0.0
    return {
        "limit": limit,
        "rows": rows,
        "of": of,
        "share": share,
        "tripped": limit is not None and share > limit,
    }
