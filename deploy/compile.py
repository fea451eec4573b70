"""Compiles the kernels into the installation, by running small jobs of each kind. The image's build calls it."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

import distclass

EXTRACTORS = "texture", "mammogram", "fundus", "pixels"


def tables(folder: Path) -> None:
    """Each type of number has kernels of its own, and so have many wide rows."""
    random = np.random.default_rng(0)
    for dtype, (rows, width) in product((np.float32, np.float64), [(90, 4), (4000, 128)]):
        y = np.arange(rows) % 3
        X = (random.standard_normal((rows, width)) + 3 * y[:, None]).astype(dtype)
        members = {"members": "knn,svm"} if width > 4 else {}
        distclass.train(X, folder / "model", y=y, overwrite=True, **members)
        distclass.predict(folder / "model", X + 0.01, folder / "scores", y=y, overwrite=True)


def images(folder: Path) -> None:
    down, across = np.mgrid[:400, :400]
    noise = np.random.default_rng(0).integers(100, 200, (400, 400, 3), np.uint8)
    disc = Image.fromarray(noise * (np.hypot(down - 200, across - 150) < 180)[..., None])
    (folder / "images").mkdir()
    for mode in ("RGB", "L"):
        disc.convert(mode).save(folder / "images" / f"{mode}.png")
    for extractor in EXTRACTORS:
        distclass.ingest(folder / "images", folder / extractor, extractor=extractor)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tables(Path(scratch))
        images(Path(scratch))
