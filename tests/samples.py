"""Small seeded data sets, and ways to read what distclass wrote."""

import subprocess
import sys

import numpy as np
import pandas as pd

QUICK = {
    "members": ["knn", "svm", "nb"],
    "settings": {"svm.C": 1, "svm.gamma": 0.1, "knn.metric": "euclidean"},
}


def blobs(rows=120, width=4, classes=3, seed=0, spread=1.5):
    """Overlapping Gaussian classes. Every seed draws from the same classes."""
    centres = np.random.default_rng(12345).normal(size=(classes, width)) * spread
    y = np.arange(rows) % classes
    return centres[y] + np.random.default_rng(seed).normal(size=(rows, width)), y


def checkerboard(rows, cells, seed=0):
    """Two classes in alternate cells of a turned square."""
    square = np.random.default_rng(seed).random((rows, 2))
    return square @ [[0.8, 0.6], [-0.6, 0.8]], np.floor(cells * square).astype(int).sum(axis=1) % 2


def cases(rows=90, seed=0):
    """A table with text ids and labels, a categorical column and missing values."""
    X, y = blobs(rows, 3, seed=seed)
    random = np.random.default_rng(seed)
    table = pd.DataFrame(X.round(4), columns=["size", "density", "age"])
    table["shape"] = np.array(["round", "oval", "lobed"])[np.where(random.random(rows) < 0.7, y, y[::-1])]
    table.loc[random.random(rows) < 0.1, "density"] = np.nan
    table.loc[random.random(rows) < 0.1, "shape"] = None
    return table.assign(id=[f"{row:04d}" for row in range(rows)], label=np.array(["a", "b", "c"])[y])


def read(folder):
    return pd.read_parquet(folder)


def posteriors(folder):
    return read(folder).filter(regex="^p_").to_numpy()


def run_python(*arguments, cwd=None, env=None, timeout=180):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout)


def run_command(*arguments, **how):
    return run_python("-m", "distclass", *arguments, **how)


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(path, at=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 1
    path.write_bytes(content)


def clinic(rows=240, seed=0, prefix="P"):
    """Two eyes a patient. `signal` tells the class, but is shifted in men; `noise_*` tell nothing."""
    random, patient = np.random.default_rng(seed), np.arange(rows) // 2
    ill, is_man = patient % 3 == 0, patient % 2 == 0
    table = pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=["signal", "noise_1", "noise_2"])
    table["signal"] += 1.8 * ill + 1.2 * is_man
    return table.assign(
        id=[f"{prefix}{row}" for row in range(rows)],
        group=[f"{prefix}{each}" for each in patient],
        label=np.where(ill, "ill", "well"),
        sex=np.where(is_man, "M", "F"),
        age=40 + patient * 7 % 40,
        site=np.array(["north", "south", "west"])[patient // 6 % 3],
    )


SCREENING = {"members": "nb", "drop": ["sex", "age", "site"], "positive": "ill"}


def ward(rows=600, seed=0):
    """`glucose`, in mmol/L, and `smoker` tell the class; `noise` and `colour` do not. No value is missing."""
    random = np.random.default_rng(seed)
    ill = random.random(rows) < 0.3
    return pd.DataFrame(
        {
            "id": [f"W{seed}-{row}" for row in range(rows)],
            "glucose": (random.normal(5.5, 0.8, rows) + 2 * ill).round(2),
            "smoker": np.where(random.random(rows) < 0.2 + 0.5 * ill, "Täglich", "Früher"),
            "noise": random.normal(50, 10, rows).round(2),
            "colour": random.choice(["red", "green", "blue"], rows),
            "label": np.where(ill, "ill", "well"),
        }
    )
