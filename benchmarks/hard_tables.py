"""Tables that defeat a part of the members: many rows, a fine pattern, a few useful columns.

    python -m benchmarks.hard_tables [CASE ...] [--adult FILE]

A missed target gives status 1.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import special_ortho_group
from sklearn.model_selection import StratifiedKFold


def command(folder: Path, *arguments: Any) -> tuple[dict[str, Any], float]:
    """Give the JSON of a command, and the CPU-seconds that it took."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, "-m", "distclass", *map(str, arguments), "--overwrite", "--json"],
        cwd=folder,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def adult(folder: Path, given: argparse.Namespace) -> bool:
    table = pd.read_csv(given.adult)
    train, test = next(StratifiedKFold(3, shuffle=True, random_state=0).split(table, table["label"]))
    table.iloc[train].to_csv(folder / "train.csv", index=False)
    table.iloc[test].to_csv(folder / "test.csv", index=False)
    arguments = "evaluate", "train.csv", "report", "--test", "test.csv"
    result, seconds = command(folder, *arguments)
    accuracy, loss = result["fused"]["accuracy"], result["fused"]["log_loss"]
    print(f"adult: {accuracy:.2%} (target 87.3%), log loss {loss:.4f} (0.277), {seconds:.1f} CPU-seconds")
    return accuracy >= 0.873 and loss <= 0.277


def few_columns(folder: Path, _: argparse.Namespace) -> bool:
    found = {}
    for shift in (0.9, 0.0):
        aucs = []
        for seed in range(5):
            X, y = np.random.default_rng(seed).normal(size=(200, 1000)), np.arange(200) % 2
            X[:, :8] += shift * y[:, None]
            np.savez(folder / "table.npz", X=X, y=y)
            aucs.append(
                command(folder, "evaluate", "table.npz", "report", "--outer-folds", 5)[0]["fused"]["auc"]
            )
        found[shift] = np.mean(aucs)
        print(f"200 × 1,000, 8 columns shifted by {shift}: AUC {found[shift]:.3f}, of {np.round(aucs, 3)}")
    return found[0.9] >= 0.9 and abs(found[0.0] - 0.5) < 0.06


def checkerboard(folder: Path, _: argparse.Namespace) -> bool:
    cube = np.random.default_rng(0).random((420_000, 3))
    X, y = cube @ special_ortho_group.rvs(3, random_state=0), np.floor(14 * cube).astype(int).sum(axis=1) % 2
    np.savez(folder / "train.npz", X=X[:400_000], y=y[:400_000])
    np.savez(folder / "test.npz", X=X[400_000:], y=y[400_000:])
    cluster = "--workers", 2, "--threads", 1, "--memory-limit", "1GB"
    result, seconds = command(folder, "evaluate", "train.npz", "report", "--test", "test.npz", *cluster)
    found = {
        name: each["accuracy"] for name, each in (result["members"] | {"fused": result["fused"]}).items()
    }
    print(
        f"checkerboard, {seconds:.0f} CPU-seconds:", *(f"{name} {value:.1%}" for name, value in found.items())
    )
    return found["svm"] >= found["knn"]


CASES = {case.__name__.replace("_", "-"): case for case in (adult, few_columns, checkerboard)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(CASES)}; default: all")
    parser.add_argument("--adult", type=Path, help="UCI's Adult as one CSV file, with a column `label`")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    if not given.adult and "adult" in (given.cases or CASES):
        parser.error("the case adult needs --adult")
    with tempfile.TemporaryDirectory() as folder:
        met = [CASES[name](Path(folder), given) for name in given.cases or CASES]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
