"""An archive whose class shows in its brightness and in a sheet's columns, and extractors that note their calls."""

import ctypes
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import distclass
from distclass.images.decode import ImageError
from distclass.images.extractors import Extractor, Settings

SPOILT, CRASH = 255, 254  # in the first pixel
QUICK = {"members": "knn,nb", "folds": 3}


class LoggedSettings(Settings):
    gain: float = 1.0


class Logged(Extractor):
    """The brightness of the upper half."""

    name = "upper"
    version = 1
    settings_type = LoggedSettings
    feature_names = ("mean", "spread")

    def __init__(self, log=None, **settings):
        super().__init__(**settings)
        self.log = log

    def compute(self, pixels):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{self.name}\n")
        part = self.part(pixels)
        return [part.mean() * self.settings["gain"], part.std()]

    def part(self, pixels):
        return pixels[1:4]


class Fussy(Logged):
    """The brightness of the lower half, unless the picture is marked."""

    name = "lower"

    def part(self, pixels):
        if round(pixels[0, 0] * 255) == SPOILT:
            raise ImageError("The lower half is spoilt.")
        if round(pixels[0, 0] * 255) == CRASH:
            ctypes.string_at(0)
        return pixels[4:]


def write_scan(path, upper, lower, mark=0, seed=0):
    levels = np.repeat([upper, lower], 4)[:, None] + np.random.default_rng(seed).normal(0, 6, (8, 8))
    pixels = levels.clip(0, 250).astype(np.uint8)
    pixels[0, 0] = mark
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_scans(folder, rows=48, spoilt=(), seed=0):
    """Each of the halves, the age and the sex says something of the class, and none says all."""
    random, ill = np.random.default_rng(seed), np.arange(rows) % 2
    for row in range(rows):
        halves = 100 + 30 * ill[row] + random.normal(0, 16, 2)
        write_scan(folder / "images" / f"{row:02}.png", *halves, SPOILT * (row in spoilt), row)
    sheet = pd.DataFrame(
        {
            "file": [f"{row:02}.png" for row in range(rows)],
            "label": np.where(ill, "ill", "well"),
            "age": (50 + 12 * ill + random.normal(0, 7, rows)).round(),
            "sex": np.where(random.random(rows) < 0.25 + 0.5 * ill, "F", "M"),
        }
    )
    sheet.to_csv(folder / "sheet.csv", index=False)
    return sheet


def predicted(model, data, out, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", distclass.DistclassWarning)
        distclass.predict(model, data, out, overwrite=True, **options)
    return pd.read_parquet(out).set_index("id")
