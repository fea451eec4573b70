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


def pictures(study: str, seconds: float, data: str, extractors: str, added: str = "") -> Measurement:
    name, arguments = (f"{study}-{added}", (study, "--add", added)) if added else (study, (study,))
    words = data, f"{extractors},{added}".strip(",")
    return Measurement(f"pictures/{name}", seconds, f"{HERE}:pictures", arguments, words)


def table(section: str, contestant: str, name: str, seconds: float) -> Measurement:
    return Measurement(
        f"{section}/{name}.{contestant}",
        seconds,
        "benchmarks.tables:score",
        (contestant, name),
        is_ours=contestant == "distclass",
        is_serial=contestant != "autogluon",
    )


INTELEX, LOOP = {"intelex": "intelex"}, {"`transformers`": "`transformers`"}
# A race that is run once comes after one that has compiled its kernels.
SPEED = [
    race(
        "knn",
        85,
        "knn",
        "exact kNN, 10,000 queries in 60,000 rows",
        {"scikit": "scikit-learn"} | INTELEX | {"FAISS": "FAISS"},
    ),
    race("svm", 80, "svm-grid", "search 9 SVM settings, 4,000 rows", {"`Grid": "scikit-learn"} | INTELEX),
    race("c45", 40, "c45:letter", "boost C4.5, 16,000 rows of letter", {"Weka": "Weka"}),
    race(
        "nb",
        30,
        "parquet-nb:40 files",
        "`predict` with `nb`, 4 million Parquet rows",
        {"dask": "dask.dataframe, scikit-learn"},
    ),
    race("gbm", 140, "parquet-gbm", "the same with `gbm`", {"dask": "dask.dataframe, LightGBM"}),
    race(
        "lean", 70, "adult:--lean", "`predict` after `train --lean` on adult", {"the full": "our full model"}
    ),
    race("one-row", 55, "one-row:default", "a loaded model, 1,000 calls of one row", {"`LGBM": "LightGBM"}),
    race("diff", 20, "diff", "`diff`, 500,000 rows (CPU time)", {"DuckDB": "DuckDB, only counting"}),
    race("dinov2", 85, "dinov2", "`ingest` with `dinov2`, 400 pictures", LOOP),
    race(
        "int8",
        35,
        "int8",
        "`ingest` with `dinov2` at `int8`, 400 pictures",
        {"OpenVINO": "OpenVINO, default precision"},
    ),
    race("wrapped", 55, "wrapped", "`predict`, a wrapped ResNet-18, 600 pictures", {"a `Data": "torch"}),
    race(
        "fashion",
        450,
        "headline",
        "`train` and `predict`, all of Fashion-MNIST",
        {"one": "one scikit-learn SVM"},
    ),
]
BUSI, SKIN = "600 breast ultrasounds, 3 classes", "600 skin lesions, 7 classes"
PICTURES = [
    pictures("busi", 70, BUSI, "texture,dinov2"),
    pictures("busi", 160, BUSI, "texture,dinov2", "siglip2"),
    pictures("skin", 80, SKIN, "texture,dinov2"),
    pictures("skin", 170, SKIN, "texture,dinov2", "siglip2"),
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
    "budget": [Measurement("budget/all", 800, "benchmarks.budget:measure")],
    "autogluon": [
        table("autogluon", "autogluon", name, tables.AUTOGLUON_SECONDS + 20) for name in tables.LONG
    ],
    "wide": [table("wide", "catboost", *each) for each in zip(tables.WIDE, (1800, 600), strict=True)],
}
ON_REQUEST = "autogluon", "wide"
