"""Small archives for the tests, and what was made of them."""

import numpy as np
import pyarrow as pa
from PIL import Image

from distclass.store.feature_store import open_store
from distclass.store.location import Location

SMALL = {"extractor": "pixels", "settings": {"pixels.size": 2}}


def write_png(path, grey=128, side=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((side, side), grey, np.uint8)).save(path, "PNG")
    return path


def write_classes(folder, names=("dark", "light"), each=6):
    for place, name in enumerate(names):
        for number in range(each):
            write_png(folder / name / f"{name}{number}.png", 20 + 100 * place + number)
    return folder


def write_dicom(path, grey, **fields):
    from pydicom import Dataset, uid

    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.full((4, 4), grey, np.uint8), "MONOCHROME2", 8)
    for keyword, value in fields.items():
        setattr(dataset, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def stored(store):
    """The store's rows by id, each with its columns and its features as `X`."""
    dataset = open_store(Location.of(store))
    rows = pa.table({name: dataset.column(name) for name in dataset.columns}).to_pylist()
    return {row["id"]: {**row, "X": features} for row, features in zip(rows, dataset.X.read(), strict=True)}
