"""Accuracy on five public sets of pictures: default settings, 5 folds by group, twice.

    python -m benchmarks.image_accuracy DATA_FOLDER [STUDY ...] [--keep FOLDER] [--add EXTRACTOR] [--set KEY=VALUE ...]

The mammogram and fundus extractors were designed on two thirds of the patients. The other third, every third patient
in sorted order, is reported beside the whole, from the same held-out predictions.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import distclass
from distclass.compute.clusters import local_client

MIAS = {"extractor": "mammogram,dinov2", "id": "id", "label": "tissue", "group": "patient"}
FUNDUS = {"extractor": "fundus,dinov2", "id": "file", "label": "label", "group": "patient"}
ANY = {"extractor": "texture,dinov2", "id": "path", "label": "label"}
# The images, how to ingest them, and how to evaluate
STUDIES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "busi": ("busi", ANY | {"group": "group"}, {}),
    "skin": ("skin", ANY | {"group": "group"}, {}),
    "chest": ("chest", ANY, {}),
    "fundus": ("fundus", FUNDUS, {}),
    "mini-mias": ("mini-mias/images", MIAS, {}),
    "oliver": (
        "mini-mias/images",
        MIAS | {"extractor": "mammogram", "settings": {"mammogram.features": "oliver"}},
        {"members": "knn,c45", "fusion": "bayes"},
    ),
}


def study(name: str, folder: Path, output: Path, client: Any, added: list[str], keys: list[str]) -> str:
    images, reading, training = STUDIES[name]
    sheet, store, report = folder / Path(images).parts[0] / "labels.csv", output / "store", output / "report"
    if "dinov2" in reading["extractor"]:
        extractor = ",".join([reading["extractor"], *added])
        reading = reading | {"extractor": extractor, "settings": dict(key.split("=") for key in keys)}
    if not store.exists():
        distclass.ingest(folder / images, store, label_file=sheet, client=client, **reading)
    result = distclass.evaluate(
        store, report, outer_folds=5, repeats=2, overwrite=True, client=client, **training
    )
    fused = result["fused"]
    low, high = fused["intervals"]["accuracy"]
    parts = [f"{name}: {fused['accuracy']:.1%} ({low:.1%} to {high:.1%}), AUC {fused['auc']:.3f}"]
    parts += [f"balanced {fused['balanced_accuracy']:.1%}", f"log loss {fused['log_loss']:.3f}"]
    parts += [
        f"{view} alone {each['alone']['accuracy']:.1%}" for view, each in result.get("views", {}).items()
    ]
    if reading.get("group") == "patient":
        answers = pd.read_parquet(report / "predictions")
        patients = answers["group"].astype(str)
        third = answers[patients.isin(sorted(set(patients))[2::3])]
        parts += [
            f"untouched third {(third['label'] == third['truth']).mean():.1%} of {third['id'].nunique()}"
        ]
    return "; ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument(
        "--keep", type=Path, help="for the reports, and for stores that the next run uses again"
    )
    parser.add_argument("--add", action="append", default=[], help="one more extractor, such as siglip2")
    parser.add_argument("--set", action="append", default=[], help="such as dinov2.precision=int8")
    given = parser.parse_args()
    with local_client() as client, tempfile.TemporaryDirectory() as scratch:
        for name in given.studies:
            print(
                study(name, given.folder, Path(given.keep or scratch, name), client, given.add, given.set),
                flush=True,
            )


if __name__ == "__main__":
    main()
