"""Takes one measurement in a process of its own: python -m benchmarks.results.measure FILE FUNCTION ARGUMENTS

FUNCTION is `module:name`, and ARGUMENTS a JSON list. What it returns goes to FILE as JSON, with the installed versions.
The functions here turn a benchmark's answer into such figures.
"""

import json
import pkgutil
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from benchmarks.races.race import python, real_data

PATIENCE = 10  # a contestant that takes more seconds runs once


def race(name: str, title: str, peers: list[str]) -> list[dict[str, Any]]:
    """Run the first race of `speed.RACES[name]` that has `title` in its own, against the peers that begin so."""
    from benchmarks import speed

    with tempfile.TemporaryDirectory() as folder, closing(speed.RACES[name](Path(folder))) as races:
        found = next(each for each in races if title in each.title)
        chosen = [next(peer for peer in found.peers if peer.name.startswith(start)) for start in peers]
        return speed.run_race(replace(found, peers=chosen), PATIENCE)


def pictures(study: str, *options: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        print(
            python("-m", "benchmarks.image_accuracy", real_data(""), study, *options, "--keep", folder),
            end="",
        )
        return json.loads(Path(folder, study, "report", "metrics.json").read_text())["fused"]


def bulk(kind: str, jobs: list[str]) -> dict[str, list[dict[str, Any]]]:
    from benchmarks.bulk import file_calls, row_calls

    with tempfile.TemporaryDirectory() as folder:
        calls = {"rows": row_calls, "files": file_calls}[kind](Path(folder), jobs)
    return {job: [asdict(call) for call, _ in sizes] for job, sizes in calls.items()}


if __name__ == "__main__":
    file, function, arguments = sys.argv[1:]
    figures = pkgutil.resolve_name(function)(*json.loads(arguments))
    versions = {each.name.lower(): each.version for each in reversed(list(distributions()))}
    Path(file).write_text(json.dumps({"figures": figures, "versions": versions}, default=float))
