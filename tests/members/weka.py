"""Weka as an oracle, through its command line: Debian's `weka` package and a JRE are enough."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import distclass
from distclass.store.feature_store import open_store
from distclass.store.location import Location
from distclass.store.schema import Schema

JAR = Path("/usr/share/java/weka.jar")
EXAMPLES = Path("/usr/share/doc/weka/examples")

J48 = ["weka.classifiers.trees.J48"]
BOOSTED_J48 = ["weka.classifiers.meta.AdaBoostM1", "-I", "10", "-W", *J48]
TAN = ["weka.classifiers.bayes.BayesNet", "-D", "-Q", "weka.classifiers.bayes.net.search.local.TAN"]

_QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]  # most runs here take under a second
# inst#, actual, predicted, a mark on errors, the probability, and the row's id in brackets
_PREDICTION = re.compile(r"^ *(\d+) +\d+:\S+ +(\d+):.*\((\d+)\) *$", re.MULTILINE)


class Example(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    schema: Schema
    classes: list


def is_installed():
    return JAR.exists() and EXAMPLES.is_dir() and shutil.which("java") is not None


def read_example(name):
    """The classes that have rows, in the file's order, which is how Weka breaks ties."""
    with tempfile.TemporaryDirectory() as folder:
        distclass.ingest(path := EXAMPLES / f"{name}.arff", f"{folder}/store")
        store = open_store(Location.of(f"{folder}/store"))
        X, labels = store.X.read(), [str(label) for label in store.column("label").to_pylist()]
    declared = re.findall(r"^@attribute[^{\n]*\{([^}]*)\}", path.read_text(), re.MULTILINE | re.IGNORECASE)[
        -1
    ]
    classes = [name for text in declared.split(",") if (name := text.strip().strip("'")) in labels]
    return Example(X, np.array([classes.index(c) for c in labels]), store.schema, classes)


def write_arff(path, X, y, levels):
    kinds = [
        "{" + ",".join(map(str, range(count))) + "}" if count else "numeric"
        for count in [*levels, y.max() + 1]
    ]
    header = ["@relation rows", *(f"@attribute x{at} {kind}" for at, kind in enumerate(kinds)), "@data"]
    rows = (
        ",".join(repr(value).removesuffix(".0") for value in row) for row in np.column_stack([X, y]).tolist()
    )
    path.write_text("\n".join([*header, *(row.replace("nan", "?") for row in rows)]) + "\n")
    return path


def run(*arguments, java_options=_QUICK_START):
    command = ["java", "-Xmx4g", *java_options, "-cp", str(JAR), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.strip(), done.stderr
    return done.stdout


def j48_lines(path, *options):
    printed = run(*J48, *options, "-t", path, "-no-cv", "-v")
    return printed.split("------------------\n")[1].split("Number of Leaves")[0].strip().splitlines()


def cross_validate(classifier, example, folder, folds=10):
    """Each row's fold, as Weka draws them, and Weka's answer for it."""
    ids = np.arange(len(example.y))
    path = write_arff(
        folder / "rows.arff", np.column_stack([ids, example.X]), example.y, [0, *example.schema.levels]
    )
    name, *options = classifier
    printed = run(
        *("weka.classifiers.meta.FilteredClassifier", "-t", path, "-x", folds, "-p", 1),
        *("-F", "weka.filters.unsupervised.attribute.Remove -R 1", "-W", name, "--", *options),
    )
    place_in_fold, answer, row = np.array(_PREDICTION.findall(printed), int).T
    order = np.argsort(row)
    assert np.array_equal(row[order], ids)
    return (np.cumsum(place_in_fold == 1) - 1)[order], answer[order] - 1
