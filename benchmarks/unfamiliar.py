"""False alarms and hits of the column `unfamiliar`, and what the check costs.

    python -m benchmarks.unfamiliar DATA_FOLDER [tables] [pictures] [speed] [--keep FOLDER] [--members A,B]

Every row is held out once, in three folds. The pictures' stores are those of `benchmarks.image_accuracy`.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import distclass
from benchmarks.image_accuracy import STUDIES
from distclass.compute.clusters import local_client
from distclass.model.domain import Domain

OTHER_TABLES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("letter/letter.csv", "pendigits/train.csv", "satimage/train.csv")},
    **{name: {} for name in ("svmguide/svmguide1", "svmguide/svmguide3", "debrecen/messidor_features.arff")},
    "mammographic-masses/mammographic_masses.data": {"columns": "birads,age,shape,margin,density,label"},
}


def held_out_share(data: Any, output: Path, **options: Any) -> str:
    distclass.evaluate(data, output, outer_folds=3, overwrite=True, quiet=True, **options)
    reasons = pd.read_parquet(output / "predictions")["unfamiliar"]
    return f"{reasons.notna().mean():.2%} of {len(reasons):,}"


def tables(folder: Path, output: Path, **options: Any) -> None:
    files: dict[Path, dict[str, Any]] = {file: {} for file in sorted((folder / "tables").glob("*.csv*"))}
    for file, reading in (files | {folder / name: each for name, each in OTHER_TABLES.items()}).items():
        found = held_out_share(file, output / "report", **reading, **options)
        print(f"{file.relative_to(folder)}: {found}", flush=True)


def pictures(folder: Path, output: Path, **options: Any) -> None:
    for name, (images, reading, _) in STUDIES.items():
        if not (store := output / name / "store").exists():
            sheet = folder / Path(images).parts[0] / "labels.csv"
            distclass.ingest(folder / images, store, label_file=sheet, client=options["client"], **reading)
        print(f"{name}: {held_out_share(store, output / 'report', **options)}", flush=True)
    distclass.train(output / "busi/store", output / "model", overwrite=True, quiet=True, **options)
    found = distclass.load_model(output / "model").predict_frame(output / "chest/store", quiet=True)
    print(f"chest, given to a model of busi: {found['unfamiliar'].notna().mean():.1%}")


def speed(_folder: Path, output: Path, **_options: Any) -> None:
    """Time the check within `predict` with `nb`, from Parquet. So small a job runs on this process's threads."""
    judge, spent = Domain.judge, list[float]()

    def timed(*arguments: Any) -> Any:
        started, found = time.thread_time(), judge(*arguments)
        spent.append(time.thread_time() - started)
        return found

    for rows, width in ((2_000_000, 8), (1_000_000, 32), (40_000, 1000)):
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, width))).add_prefix("x")
        frame.to_parquet(data := output / "rows.parquet")
        labelled = frame[:5000].assign(label=frame.iloc[:5000, :8].sum(axis=1) > 0)
        distclass.train(labelled, output / "model", members="nb", overwrite=True, quiet=True)
        ratios = []
        for _ in range(9):
            spent.clear()
            with mock.patch.object(Domain, "judge", timed):
                started = time.process_time()
                distclass.predict(output / "model", data, output / "scores", overwrite=True, quiet=True)
            ratios.append(sum(spent) / (time.process_time() - started - sum(spent)))
        print(f"{rows:,} x {width}: the check adds {np.median(ratios):.1%} to the CPU time")


def main() -> None:
    parts = {"tables": tables, "pictures": pictures, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--keep", type=Path, help="for stores that the next run uses again")
    parser.add_argument("--members")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.parts:
            with local_client() as client:
                parts[name](given.folder, Path(given.keep or scratch), client=client, members=given.members)


if __name__ == "__main__":
    main()
