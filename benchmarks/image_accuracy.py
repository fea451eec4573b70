"""Accuracy on mini-MIAS and on the fundus photographs: 10 folds grouped by patient.

    python -m benchmarks.image_accuracy DATA_FOLDER

The extractors were designed on two thirds of the patients. The other third, every third patient in sorted order, is
reported beside the whole, from the same held-out predictions.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import distclass
from distclass.compute.clusters import local_client

MIAS = {"extractor": "mammogram", "id": "id", "label": "tissue"}
OLIVER = {"settings": {"mammogram.features": "oliver"}, "members": "knn,c45", "fusion": "bayes"}
STUDIES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "mini-MIAS": ("mini-mias/images", "mini-mias/labels.csv", MIAS),
    "mini-MIAS as Oliver et al.": ("mini-mias/images", "mini-mias/labels.csv", MIAS | OLIVER),
    "fundus": ("fundus", "fundus/labels.csv", {"extractor": "fundus", "id": "file", "label": "label"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with local_client() as client:
        for name, (images, sheet, options) in STUDIES.items():
            with tempfile.TemporaryDirectory() as report:
                shared = {
                    "label_file": folder / sheet,
                    "group": "patient",
                    "outer_folds": 10,
                    "client": client,
                }
                fused = distclass.evaluate(folder / images, report, **shared, **options)["fused"]
                answers = pd.read_parquet(f"{report}/predictions")
            patients = answers["group"].astype(str)
            untouched = (answers["label"] == answers["truth"])[patients.isin(sorted(set(patients))[2::3])]
            low, high = fused["intervals"]["accuracy"]
            print(
                f"{name}: {fused['accuracy']:.1%} ({low:.1%} to {high:.1%}), AUC {fused['auc']:.3f}; "
                f"untouched third {untouched.mean():.1%} of {len(untouched)} images"
            )


if __name__ == "__main__":
    main()
