"""A small archive with a job on it, and what its readers would see."""

import hashlib
import io
import json
import os
import time
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import zarr
from PIL import Image

import distclass
from distclass.nightly.run import run

CLASSES = {"dark": 70, "light": 170}
_ticks = count(1_700_000_000)


def png(level, seed, side=4):
    pixels = np.random.default_rng(seed).normal(level, 12, (side, side)).clip(0, 255).astype(np.uint8)
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png")
    return content.getvalue()


def put(path, content):
    """Each write gets a time of its own, however coarse the file system's clock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (next(_ticks),) * 2)


def train_models(folder, client):
    """`usual` parts dark from light at 120; `strict` calls light only what is over 190."""
    for name, levels in {"usual": CLASSES, "strict": {"dark": 160, "light": 220}}.items():
        for label, level in levels.items():
            for number in range(8):
                put(folder / f"{name}-images" / label / f"{number}.png", png(level, level + number))
        options = {"extractor": "pixels", "members": "nb", "folds": 2, "settings": {"pixels.size": 4}}
        distclass.train(folder / f"{name}-images", folder / name, client=client, **options)
    return folder


def toml(tables):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for name, keys in tables.items()
    )


@dataclass
class Site:
    folder: Path
    models: Path
    client: object

    def __post_init__(self):
        self.job, self.archive, self.output = (self.folder / n for n in ("job.toml", "archive", "scores"))
        self.tables = {"predict": {"data": "archive", "output": "scores"}, "gates": {}}
        self.archive.mkdir(parents=True, exist_ok=True)
        self.use("usual")

    def configure(self, table="predict", **keys):
        self.tables.setdefault(table, {}).update(keys)
        self.job.write_text(toml(self.tables))

    def use(self, model):
        self.configure(model=str(self.models / model))

    def add(self, name, level, seed=0):
        put(self.archive / name, png(level, seed))

    def fill(self, each=5):
        for label, level in CLASSES.items():
            for number in range(each):
                self.add(f"{label}/{number}.png", level, number)

    def run(self, **options):
        return run(self.job, **{"client": self.client, **options})

    def latest(self):
        return json.loads((self.output / "latest.json").read_text())

    def published(self):
        """As a reader finds it, having checked that it is whole."""
        folder = self.output / self.latest()["predictions"]
        record = json.loads((folder.parent / "run.json").read_text())
        for name, recorded in record["files"].items():
            assert hashlib.sha256((folder.parent / name).read_bytes()).hexdigest() == recorded["sha256"]
        parts = {Path(name).name for name in record["files"] if name.startswith("predictions/")}
        assert {path.name for path in folder.iterdir()} == {*parts, "_SUCCESS"}
        assert (self.output / "models" / record["model_id"] / "model.json").exists()
        frame = read(folder)
        assert len(frame) == record["counts"]["rows"]
        return frame

    def from_nothing(self):
        """The same job into an output of its own."""
        name = f"fresh-{next(_ticks)}"
        tables = {
            **self.tables,
            "predict": {**self.tables["predict"], "output": name},
            "gates": {"max_failed": 1, "max_unfamiliar": False},
        }
        (self.folder / f"{name}.toml").write_text(toml(tables))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", distclass.DistclassWarning)
            return read(run(self.folder / f"{name}.toml", client=self.client)["predictions"])

    def run_ids(self):
        return sorted(path.name for path in (self.output / "runs").iterdir())


def cache_as_0_1_did(images, output, **options):
    """Gives a job's output the features of some images as release 0.1.0 cached them: a store, without change times."""
    distclass.ingest(images, store := output.parent / f"old-{next(_ticks)}", **options)
    versions = zarr.open_array(store / "source_version", mode="r+")
    versions[:] = [each.partition("~")[0] for each in versions[:]]
    extractor = zarr.open_group(store, mode="r").attrs["distclass"]["schema"]["extractor"]
    key = hashlib.sha256(json.dumps({"extractor": extractor, "group_tag": None}, sort_keys=True).encode())
    (folder := output / "cache/features" / key.hexdigest()[:16]).mkdir(parents=True)
    (folder / "decoders-2").touch()
    (output / "distclass.json").write_text('{"kind": "job output", "format": 1}')
    time.sleep(0.02)  # a tick of the file system's clock
    store.rename(folder / (f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + "Z-0000-00000000.zarr"))
    time.sleep(0.02)


def read(predictions):
    return pq.read_table(predictions).to_pandas()


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-9)


def work(result):
    return result["extracted"], result["scored"]


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def metrics(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return {line.partition("{")[0].removeprefix("distclass_"): float(line.split()[-1]) for line in lines}


def record(desk, run_id):
    return json.loads((desk.output / "runs" / run_id / "run.json").read_text())
