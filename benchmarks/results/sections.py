"""What the page measures, section by section, and about how many seconds each takes on two cores."""

from typing import Any, NamedTuple

from benchmarks import tables
from benchmarks.honesty import LAYOUTS

HERE = "benchmarks.results.measure"
SEEDS = 10  # draws of random labels, for each way of naming patients


class Measurement(NamedTuple):
    name: str  # SECTION/…
    seconds: float
    function: str
    arguments: tuple[Any, ...] = ()
    words: Any = None  # what the page calls it
    is_ours: bool = True  # else it runs none of the package's code, and outlasts a change to that
    is_serial: bool = False  # it has one thread and counts CPU time, so each core can take one


def race(name: str, seconds: float, which: str, work: str, peers: dict[str, str]) -> Measurement:
    """`which` is a race of `speed`, with a part of its title after a colon. `peers` gives the page's word for each."""
    among, _, title = which.partition(":")
    words = work, list(peers.values())
    return Measurement(f"speed/{name}", seconds, f"{HERE}:race", (among, title, list(peers)), words)


def pictures(study: str, seconds: float, data: str, extractors: str) -> Measurement:
    return Measurement(f"pictures/{study}", seconds, f"{HERE}:pictures", (study,), (data, extractors))


def table(section: str, contestant: str, name: str, seconds: float) -> Measurement:
    return Measurement(
        f"{section}/{name}.{contestant}",
        seconds,
        "benchmarks.tables:score",
        (contestant, name),
        is_ours=contestant == "distclass",
        is_serial=contestant != "autogluon",
    )


SKLEARN = {"scikit-learn": "scikit-learn", "intelex": "intelex"}
# A race that is run once comes after one that has compiled its kernels.
SPEED = [
    race("knn", 50, "knn", "exact kNN, 10,000 queries in 60,000 rows", {"FAISS": "FAISS flat"} | SKLEARN),
    race("svm-fit", 65, "svm-fit", "fit an SVM, 20,000 rows", SKLEARN),
    race(
        "svm-grid",
        85,
        "svm-grid",
        "search 9 SVM settings, 4,000 rows",
        {"`GridSearchCV`": "scikit-learn", "intelex": "intelex"},
    ),
    race("c45", 30, "c45:letter", "boost C4.5, 16,000 rows of letter", {"Weka": "Weka"}),
    race(
        "parquet-nb",
        40,
        "parquet-nb:40 files",
        "`predict` with `nb`, 4 million rows of Parquet",
        {"dask.dataframe": "dask.dataframe, `GaussianNB`"},
    ),
    race(
        "parquet-gbm",
        135,
        "parquet-gbm",
        "the same with `gbm`",
        {"dask.dataframe": "dask.dataframe, LightGBM"},
    ),
    race("lean", 75, "adult:--lean", "`predict` after `train --lean`, adult", {"the full": "the full model"}),
    race(
        "one-row",
        70,
        "one-row:default members",
        "1,000 calls of a default model, one row each",
        {"`LGBMClassifier`": "LightGBM"},
    ),
    race(
        "dinov2", 85, "dinov2", "`ingest` with `dinov2`, 400 pictures", {"`transformers`": "`transformers`"}
    ),
    race("wrapped", 45, "wrapped", "`predict` with a wrapped ResNet-18, 600 pictures", {"a `Data": "torch"}),
    race(
        "fashion",
        450,
        "headline",
        "default `train` and `predict`, all of Fashion-MNIST",
        {"one": "one `SVC`"},
    ),
]
PICTURES = [
    pictures("busi", 70, "600 breast ultrasounds, 3 classes", "texture,dinov2"),
    pictures("skin", 90, "600 skin lesions, 7 classes", "texture,dinov2"),
    pictures("chest", 60, "600 chest X-rays, pneumonia", "texture,dinov2"),
    pictures("fundus", 90, "474 retinas, macular degeneration", "fundus,dinov2"),
    pictures("mini-mias", 80, "322 mammograms, 3 densities", "mammogram,dinov2"),
]
TABLES = [
    table("tables", contestant, name, seconds)
    for name in tables.TABLES
    for contestant, seconds in (("distclass", 12), ("catboost", 9), ("boosting", 3))
    if not (contestant == "catboost" and name in tables.WIDE)
]
HONESTY = [
    *(Measurement(f"honesty/{way}", 15, "benchmarks.honesty:random_labels", (way, SEEDS)) for way in LAYOUTS),
    *(Measurement(f"honesty/{count}", 5, "benchmarks.honesty:coverage", (count,)) for count in (20, 40, 100)),
]
SCALE = [
    Measurement("scale/rows", 90, f"{HERE}:bulk", ("rows", ["predict"])),
    Measurement("scale/files", 200, f"{HERE}:bulk", ("files", ["first", "one new file"])),
]
SECTIONS = {
    "speed": SPEED,
    "pictures": PICTURES,
    "tables": TABLES,
    "honesty": HONESTY,
    "scale": SCALE,
    "budget": [Measurement("budget/all", 300, "benchmarks.budget:measure")],
    "autogluon": [
        table("autogluon", "autogluon", name, tables.AUTOGLUON_SECONDS + 20) for name in tables.LONG
    ],
    "wide": [table("wide", "catboost", *each) for each in zip(tables.WIDE, (1800, 600), strict=True)],
}
ON_REQUEST = "autogluon", "wide"
