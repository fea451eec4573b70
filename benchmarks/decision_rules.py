"""How close decision rules come to what was asked, over seeded simulations.

python -m benchmarks.decision_rules [--runs 200] [--patients 300] [--classes 2] [--rate 0.9] [--members nb,logistic]

A patient's two rows share 70% of their noise. Class 1 is 40% of the training patients, and 15% of the tested.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import distclass
from distclass.compute.clusters import local_client

_WIDTH, _SHARED, _TESTED = 6, 0.7, 10_000


def patients(random: np.random.Generator, count: int, classes: int, prevalence: float) -> pd.DataFrame:
    shares = np.where(np.arange(classes) == 1, prevalence, (1 - prevalence) / (classes - 1))
    labels = random.choice(classes, count, p=shares).repeat(2)
    noise = _SHARED**0.5 * random.normal(size=(count, _WIDTH)).repeat(2, axis=0)
    noise += (1 - _SHARED) ** 0.5 * random.normal(size=noise.shape)
    rows = pd.DataFrame(1.1 * np.eye(classes, _WIDTH)[labels] + noise).add_prefix("x")
    return rows.assign(label=labels, group=np.arange(2 * count) // 2)


def simulate(seed: int, count: int, classes: int, rate: float, folder: Path, client: Any, **how: Any) -> dict:
    """Train with a rule, and give the rates that it reaches on new patients."""
    random, asked = np.random.default_rng(seed), {"positive": 1, "sensitivity": rate, "coverage": rate}
    known, new = patients(random, count, classes, 0.4), patients(random, _TESTED, classes, 0.15)
    distclass.train(known, folder, overwrite=True, seed=seed, client=client, **asked, **how)
    found = distclass.load_model(folder).predict_frame(new.drop(columns=["label", "group"]), client=client)
    is_covered = pd.Series(
        [label in own for label, own in zip(new["label"], found["plausible"], strict=True)]
    )
    coverage = is_covered.groupby(new["label"]).mean().add_prefix("coverage of ")
    return {"sensitivity": (found["decision"][new["label"] == 1] == "1").mean(), **coverage}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"runs": 200, "patients": 300, "classes": 2, "rate": 0.9}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--members")
    given = parser.parse_args()
    warnings.simplefilter("ignore", distclass.DistclassWarning)
    with local_client() as client, tempfile.TemporaryDirectory() as folder:
        shape = given.patients, given.classes, given.rate, Path(folder) / "model", client
        for confidence in (None, 0.95):
            how = {"members": given.members, "settings": {"decision.confidence": confidence}}
            rates = pd.DataFrame([simulate(seed, *shape, **how) for seed in range(given.runs)])
            table = {"mean": rates.mean(), "deviation": rates.std(), "reached": (rates >= given.rate).mean()}
            print(f"decision.confidence={confidence}\n{(100 * pd.DataFrame(table)).round(1)}\n", flush=True)


if __name__ == "__main__":
    main()
