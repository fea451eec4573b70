"""Whether `evaluate` is honest with no option about groups: python -m benchmarks.honesty [DATA_FOLDER]

It prints the accuracy on random labels for each way of naming patients, the coverage of a sensitivity's interval,
and, for each table in DATA_FOLDER and for two sets of pictures, what the links cost in accuracy and in time.
"""

import gzip
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.stats import binom
from sklearn.datasets import load_digits

import distclass
from distclass.compute.clusters import local_client
from distclass.evaluation import planning
from distclass.evaluation.bootstrap import Resamples
from distclass.evaluation.labelled import FUSED, Answer, LabelledPredictions
from distclass.evaluation.scores import estimate

Layout = tuple[Path, dict[str, Any]]  # DATA, and the options that read it
PIXELS = {"extractor": "pixels", "settings": {"pixels.size": 4}}
WEKA, FASHION = Path("/usr/share/doc/weka/examples"), Path("/usr/share/datasets/fashion-mnist")


def noise(seed: int, patients: int = 24, each: int = 4) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw each row's patient, label and features. A patient's rows are alike, though no near copies."""
    random = np.random.default_rng(seed)
    of_row = random.permutation(np.repeat(np.arange(patients), each))
    labels = np.array(["a", "b"])[random.permutation(patients) % 2]
    features = random.normal(size=(patients, 16))[of_row] + 0.5 * random.normal(size=(len(of_row), 16))
    return of_row, labels[of_row], features


def _grey(features: np.ndarray) -> np.ndarray:
    return (128 + 30 * features).clip(0, 255).astype(np.uint8).reshape(4, 4)


def write_pictures(folder: Path, paths: Sequence[str], features: np.ndarray) -> Path:
    """Write 16 features a row as a picture of 4 × 4."""
    for path, row in zip(paths, features, strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(_grey(row)).save(folder / path)
    return folder


def _by_tag(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    from pydicom import Dataset, uid

    for row, (patient, label) in enumerate(zip(patients, labels, strict=True)):
        image = Dataset()
        image.SOPClassUID, image.PatientID = uid.SecondaryCaptureImageStorage, f"MRN{patient:04}"
        image.set_pixel_data(_grey(features[row]), "MONOCHROME2", 8)
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save_as(folder / label / f"{row}.dcm", enforce_file_format=True)
    return folder, PIXELS


def _by_sheet(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    write_pictures(folder, paths := [f"{row}.png" for row in range(len(labels))], features)
    sheet = pd.DataFrame({"file": paths, "label": labels, "x": [f"MRN{each:04}" for each in patients]})
    sheet.to_csv(folder / "sheet.csv", index=False)
    return folder, PIXELS | {"label_file": folder / "sheet.csv"}


def _by_shared_row(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    write_pictures(folder, [f"{each}_{row}.png" for row, each in enumerate(patients)], features)
    pd.DataFrame({"id": patients, "label": labels}).drop_duplicates().to_csv(
        folder / "sheet.csv", index=False
    )
    return folder, PIXELS | {"label_file": folder / "sheet.csv", "id_pattern": "^([0-9]+)_"}


def _as_table(folder: Path, features: np.ndarray, **columns: Any) -> Layout:
    folder.mkdir(parents=True)
    pd.DataFrame(features).add_prefix("f").assign(**columns).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv", {}


def _by_column(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    return _as_table(folder, features, label=labels, patient_id=[f"MRN{each:04}" for each in patients])


def _by_folder(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    paths = [f"p{each}/{labels[row]}/{row}.png" for row, each in enumerate(patients)]
    return write_pictures(folder, paths, features), PIXELS


def _by_token(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    paths = [
        f"{labels[row]}/{2000 + row}_{each * 7919 + 4096:x}_MG_{'LR'[row % 2]}.png"
        for row, each in enumerate(patients)
    ]
    return write_pictures(folder, paths, features), PIXELS


def _by_copies(folder: Path, patients: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Layout:
    _, firsts, places = np.unique(patients, return_index=True, return_inverse=True)
    return _as_table(folder, features[firsts][places], label=labels)


LAYOUTS: dict[str, Callable[..., Layout]] = {
    "tag": _by_tag,
    "sheet": _by_sheet,
    "shared row": _by_shared_row,
    "column": _by_column,
    "folder": _by_folder,
    "token": _by_token,
    "copies": _by_copies,
}


def sensitivity_interval(is_hit: np.ndarray, patients: np.ndarray | None = None) -> np.ndarray:
    """Give the interval that a report has for these positives, beside as many negatives."""
    rows, own = np.arange(2 * len(is_hit)), np.arange(len(is_hit)) if patients is None else patients
    truth, labels = rows < len(is_hit), np.r_[is_hit, np.zeros(len(is_hit))].astype(int)
    answers = {FUSED: [Answer(labels, np.eye(2)[labels])]}
    units = np.r_[own, own + own.max() + 1]
    labelled = LabelledPredictions(["0", "1"], 2, 1, False, rows, truth.astype(int), units, answers)
    return estimate(labelled, FUSED, Resamples(labelled, 0)).bounds("sensitivity")


def _ordinary_data(folder: Path, work: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    yield from ((path.name, path, {}) for path in sorted(folder.glob("*.csv*")))
    yield from ((name, WEKA / f"{name}.arff", {}) for name in ("vote", "breast-cancer"))
    digits, raw = (
        load_digits(),
        [gzip.decompress(path.read_bytes()) for path in sorted(FASHION.glob("t10k-*"))],
    )
    fashion = (
        np.frombuffer(raw[0], np.uint8, offset=16).reshape(-1, 28, 28),
        np.frombuffer(raw[1], np.uint8, offset=8),
    )
    for name, (pictures, labels) in {
        "digits": (digits.images * 15, digits.target),
        "fashion": fashion,
    }.items():
        for row, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
            (work / name / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture.astype(np.uint8)).save(work / name / str(label) / f"{row}.png")
        yield name, work / name, {}


def _time_the_links(spent: list[float]) -> None:
    link = planning.linked

    def timed(*arguments: Any) -> Any:
        started, found = time.perf_counter(), link(*arguments)
        spent.append(time.perf_counter() - started)
        return found

    planning.linked = timed


def coverage(positives: int) -> float:
    """Give the least chance that the 95% interval covers a true sensitivity of 0.80 to 0.99."""
    hits = np.arange(positives + 1)
    low, high = np.transpose([sensitivity_interval(np.arange(positives) < each) for each in hits])
    return min(binom.pmf(hits, positives, p) @ ((low <= p) & (p <= high)) for p in np.arange(80, 100) / 100)


def random_labels(layout: str, seeds: int) -> dict[str, float]:
    """Give the mean accuracy on 40 patients with random labels, and that of the first seed with `ungrouped`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        local_client(threads=2) as client,
        warnings.catch_warnings(action="ignore", category=distclass.DistclassWarning),
    ):
        quick = {"members": "knn,nb", "outer_folds": 5, "overwrite": True, "quiet": True, "client": client}

        def accuracy(data: Path, options: dict[str, Any], **more: Any) -> float:
            return distclass.evaluate(data, f"{folder}/report", **options, **quick, **more)["fused"][
                "accuracy"
            ]

        made = [LAYOUTS[layout](Path(folder, str(seed)), *noise(seed, 40)) for seed in range(seeds)]
        found = np.mean([accuracy(*each) for each in made])
        return {"grouped": found, "ungrouped": accuracy(*made[0], ungrouped=True)}


def main(tables: Path) -> None:
    for positives in (20, 40, 100):
        print(f"{positives} positives: the interval covers at least {coverage(positives):.1%}")
    for name in LAYOUTS:
        found, leaky = random_labels(name, 20).values()
        print(f"random labels, by {name}: {found:.1%} over 20 seeds; one seed ungrouped {leaky:.1%}")
    spent: list[float] = []
    _time_the_links(spent)
    with tempfile.TemporaryDirectory() as folder, local_client(threads=2) as client:
        work = Path(folder)

        def evaluate(data: Path, **options: Any) -> dict[str, Any]:
            return distclass.evaluate(data, work / "report", overwrite=True, client=client, **options)

        for name, data, options in _ordinary_data(tables, work):
            how = options | {"members": "knn,nb,logistic", "outer_folds": 5}
            plain, started = evaluate(data, ungrouped=True, **how)["fused"], time.perf_counter()
            result = evaluate(data, **how)
            low, high = plain["intervals"]["accuracy"]
            share = spent[-1] / (time.perf_counter() - started)
            print(
                f"{name}: {result['fused']['accuracy']:.1%}, ungrouped {plain['accuracy']:.1%} "
                f"({low:.1%} to {high:.1%}); {result['linked_by']}; the links take {share:.1%} of the time"
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", distclass.DistclassWarning)
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
