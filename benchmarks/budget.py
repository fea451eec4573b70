"""How well `train --budget` keeps its time on five unlike tables, and what a long job takes with no budget.

    python -m benchmarks.budget [TABLE[:SECONDS] ...]

Times are the CPU seconds of the whole command. The plan is that of --dry-run, times the threads. SECONDS of 0 is no
budget. A missed target gives status 1.
"""

import json
import resource
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import fashion
from benchmarks.races.race import python, real_data

FILES = {"adult": "tables/adult.csv.gz", "letter": "letter/letter.csv", "genes": "tables/genes_tox171.csv.gz"}
TABLES = [*FILES, "fashion", "embeddings"]
RUNS = [*((table, seconds) for seconds in (30, 300) for table in TABLES), ("fashion", 40), ("embeddings", 0)]


def embeddings() -> tuple[np.ndarray, np.ndarray]:
    """Make 210,000 rows of 100 overlapping classes, whose 384 columns mix 64 factors."""
    random = np.random.default_rng(0)
    y = random.integers(0, 100, 210_000)
    factors = 0.55 * random.standard_normal((100, 64), "f4")[y] + random.standard_normal((len(y), 64), "f4")
    return factors @ random.standard_normal((64, 384), "f4") / 8 + random.standard_normal(
        (len(y), 384), "f4"
    ) / 2, y


def written(table: str, folder: Path) -> list[Path]:
    """Write a table's training rows and its test rows, unless that is done."""
    paths = [folder / f"{table}-{part}.{'csv' if table in FILES else 'npz'}" for part in ("train", "test")]
    if paths[1].exists():
        return paths
    if table in FILES:
        rows = pd.read_csv(real_data(FILES[table])).sample(frac=1, random_state=0)
        rows[len(rows) // 5 :].to_csv(paths[0], index=False)
        rows[: len(rows) // 5].to_csv(paths[1], index=False)
    else:
        X, y = fashion.pixels() if table == "fashion" else embeddings()
        np.savez(paths[0], X=X[:-10_000], y=y[:-10_000])
        np.savez(paths[1], X=X[-10_000:], y=y[-10_000:])
    return paths


def command(*arguments: Any) -> tuple[dict[str, Any], float]:
    """Give the JSON of a command, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = python("-m", "distclass", *arguments, "--overwrite", "--json")
    return json.loads(printed), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def trained(table: str, folder: Path, *options: Any) -> dict[str, Any]:
    (train, test), model = written(table, folder), folder / "model"
    plan = command("train", train, model, *options, "--dry-run")[0]
    result, used = command("train", train, model, *options)
    accuracy = command("predict", model, test, folder / "scores")[0]["accuracy"]
    planned = plan["seconds"] * plan["threads"]
    return {
        "table": table,
        "planned": planned,
        "used": used,
        "accuracy": accuracy,
        "left_out": result["left_out"],
    }


def measured(runs: Sequence[tuple[str, int]]) -> Iterator[dict[str, Any]]:
    """Train with each budget. A job that has none is also run with logistic alone."""
    with tempfile.TemporaryDirectory() as folder:
        for table, seconds in runs:
            found = trained(table, Path(folder), *(["--budget", seconds] if seconds else [])) | {
                "budget": seconds
            }
            if not seconds:
                found["logistic"] = trained(table, Path(folder), "--members", "logistic")
            yield found


def measure() -> list[dict[str, Any]]:
    return list(measured(RUNS))


def is_met(run: dict[str, Any]) -> bool:
    if not run["budget"]:
        return run["used"] <= 300 and run["accuracy"] >= run["logistic"]["accuracy"]
    is_accurate = run["accuracy"] >= 0.88 or (run["table"], run["budget"]) != ("fashion", 40)
    return run["used"] <= 1.5 * run["budget"] and 0.5 <= run["planned"] / run["used"] <= 2 and is_accurate


def main() -> None:
    asked, met = [each.partition(":") for each in sys.argv[1:]], True
    for run in measured([(table, int(seconds or 30)) for table, _, seconds in asked] or RUNS):
        print(run, "met" if is_met(run) else "MISSED", flush=True)
        met &= is_met(run)
    sys.exit(not met)


if __name__ == "__main__":
    main()
