"""Bulk scoring on a scheduler and two workers in other processes: what it costs the client.

    python -m benchmarks.bulk [PART ...] [--folder DIR]

Each client is a new process, whose CPU time includes its start. It writes about 35 GB under the folder.
The exit status is 1 if a target is missed.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, get_task_stream

import distclass
from benchmarks.client import Call, call
from benchmarks.nightly import job_for, save
from benchmarks.parts import Check, run_parts
from benchmarks.processes import cluster
from benchmarks.scale import WIDTH, synthetic, task_times

ROWS, FILES, FILES_A_FOLDER = 4_000_000, 100_000, 500
PART_ROWS, SHARDS = 100_000, 16
FEATURES = [f"f{column}" for column in range(WIDTH)]
MOST_GROWTH_MB, MOST_CPU_RATIO, MOST_BYTES_A_FILE = 60, 2, 100
ROW_JOBS = "predict", "ingest", "predict from the store", "run, first", "run, idle"
FILE_JOBS = "first", "idle", "one new file", "predict"

Calls = dict[str, list[tuple[Call, str]]]  # of each job, on the small data and on ten times as much


def uuids(count: int, seed: int) -> np.ndarray:
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)[
        np.random.default_rng(seed).integers(0, 16, (count, 36))
    ]
    digits[:, [8, 13, 18, 23]] = ord("-")
    return digits.view("S36").ravel()


def write_lake(folder: Path, rows: int, files: int, first: int = 0) -> Path:
    """As pyarrow writes by default: Snappy, and row groups of up to 2^20 rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(exist_ok=True)
    for number in range(first, first + files):
        X, _ = synthetic(rows // files, seed=number + 1)
        columns = dict(zip(FEATURES, np.asfortranarray(X).T, strict=True))
        ids = pa.array(uuids(len(X), number), pa.binary()).cast(pa.string())
        pq.write_table(pa.table({"id": ids, **columns}), folder / f"part-{number}.parquet")
    return folder


def train(folder: Path, address: str | None, members: str = "nb") -> None:
    X, y = synthetic(20_000, seed=0)
    distclass.train(
        pd.DataFrame(X, columns=FEATURES),
        folder / "model",
        y=y,
        members=members,
        scheduler=address,
        quiet=True,
    )


def traced(address: str, *job: Any) -> tuple[Call, str]:
    """Also say what more workers cannot share: the scheduler's tasks, and a task that grows with the data."""
    with Client(address) as client, get_task_stream(client) as stream:
        found = call(*job, scheduler=address)
    spans = task_times(stream)
    seconds, name = max(spans, default=(0, "none"))
    return found, f"{len(spans):,} tasks, the longest ({name}) {seconds:.1f} s"


def row_calls(folder: Path, names: Sequence[str] = ROW_JOBS) -> Calls:
    calls: Calls = {}
    with cluster(workers=2, threads=1) as (address, _):
        train(folder, address)
        for size in (ROWS, 10 * ROWS):
            data = write_lake(folder / f"rows-{size}", size, size // 1_000_000)
            jobs = {
                "predict": ("predict", folder / "model", data, folder / f"out-{size}"),
                "ingest": ("ingest", data, folder / f"store-{size}"),
                "predict from the store": (
                    "predict",
                    folder / "model",
                    folder / f"store-{size}",
                    folder / f"o-{size}",
                ),
                "run, first": ("run", job_for(data)),
                "run, idle": ("run", job_for(data)),
            }
            for name in names:
                calls.setdefault(name, []).append(traced(address, *jobs[name]))
                assert calls[name][-1][0].result["rows"] == size
    return calls


def rows(folder: Path) -> Iterator[Check]:
    calls = row_calls(folder)
    (small, _), (large, _) = calls["run, first"]
    yield large.seconds <= 12 * small.seconds, f"a first run grows {large.seconds / small.seconds:.1f} times"
    for name, ((small, _), (large, tasks)) in calls.items():
        growth, ratio = (large.peak - small.peak) / 1e6, large.cpu / small.cpu
        yield (
            growth < MOST_GROWTH_MB and ratio < MOST_CPU_RATIO,
            f"{name}: {small.result['rows']:,} rows {small}; ten times as many {large}, {tasks}: "
            f"{growth:+.0f} MB, {ratio:.2f}x the CPU",
        )


def stored_bytes(folder: Path) -> int:
    """Count a file that has several names once."""
    return sum(
        {path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values()
    )


def lake(folder: Path) -> Iterator[Check]:
    """Each night is one process, with its workers in it, so its CPU time is the whole job's."""
    train(folder, None, "gbm")
    job, output = job_for(write_lake(folder / "lake", 100 * PART_ROWS, 100)), folder / "lake-scores"
    first, idle, before = call("run", job), call("run", job), stored_bytes(output)
    write_lake(folder / "lake", PART_ROWS, 1, first=100)
    grown, part = call("run", job), stored_bytes(Path(first.result["predictions"])) / 100
    added = stored_bytes(output) - before
    yield idle.result["scored"] == 0, f"the first night {first}; an idle one {idle}"
    yield grown.cpu < first.cpu / 10, f"one new part {grown}: {grown.cpu / first.cpu:.1%} of the first's CPU"
    yield added <= 2 * part, f"it adds {added / 1e6:.1f} MB, {added / part:.2f} times the part's predictions"


def link_archive(archive: Path, files: int, images: list[Path]) -> None:
    for number in range(files):
        shelf = archive / f"shelf-{number // FILES_A_FOLDER:04}"
        if number % FILES_A_FOLDER == 0:
            shelf.mkdir(parents=True)
        os.link(images[number % len(images)], shelf / f"{number:07}.png")


def rewritten(before: Call, after: Call) -> tuple[int, int]:
    """Count the parts that are not the earlier run's own files, and all parts."""
    old, new = (
        {p.stat().st_ino for p in Path(c.result["predictions"]).glob("*.parquet")} for c in (before, after)
    )
    return len(new - old), len(new)


def file_calls(folder: Path, names: Sequence[str] = FILE_JOBS) -> Calls:
    random = np.random.default_rng(0)
    calls: Calls = {}
    for number in range(200):
        pixels = random.normal(80 + 80 * (number % 2), 40, (28, 28)).clip(0, 255).astype(np.uint8)
        save(folder / "known" / f"class-{number % 2}" / f"{number}.png", pixels)
    images = sorted((folder / "known").rglob("*.png"))
    with cluster(workers=2, threads=1) as (address, _):
        options = {"extractor": "pixels", "members": "nb", "scheduler": address, "quiet": True}
        distclass.train(folder / "known", folder / "model", **options)
        for size in (FILES, 10 * FILES):
            link_archive(archive := folder / f"files-{size}", size, images)
            predict = "predict", folder / "model", archive, folder / f"out-{size}"
            for name in names:
                if name == "one new file":
                    shutil.copy(images[0], archive / "shelf-0001" / "new.png")
                job = predict if name == "predict" else ("run", job_for(archive))
                calls.setdefault(name, []).append(traced(address, *job))
    return calls


def files(folder: Path) -> Iterator[Check]:
    calls = file_calls(folder)
    for (first, _), (second, _), (third, _), _ in zip(*calls.values(), strict=True):
        idle, parts = rewritten(first, second)
        grown, _ = rewritten(second, third)
        work, size = [second.result["extracted"], third.result["extracted"]], first.result["rows"]
        yield (
            idle == 0 and grown <= 2 and work == [0, 1],
            f"{size:,} files: an idle night writes {idle} of {parts} parts, and one with a new file {grown}",
        )
    for name, ((small, _), (large, tasks)) in calls.items():
        growth = (large.peak - small.peak) / (9 * FILES)
        yield (
            growth < MOST_BYTES_A_FILE,
            f"{name}: {FILES:,} files {small}; ten times as many {large}, {tasks}: {growth:.0f} bytes a file",
        )


def shards(folder: Path) -> Iterator[Check]:
    """Race whole jobs, each in a new process, against `benchmarks.bag`."""
    random = np.random.default_rng(0)
    for extractor, side, count in (("pixels", 28, 100_000), ("texture", 256, 8_000)):
        known, data, model = folder / f"known-{extractor}", folder / extractor, folder / f"{extractor}-model"
        for number in range(200):
            pixels = random.normal(120 + number % 2, 40, (side, side)).clip(0, 255).astype(np.uint8)
            save(known / f"class-{number % 2}" / f"{number}.png", pixels)
        distclass.train(known, model, extractor=extractor, members="nb", quiet=True)
        contents = [path.read_bytes() for path in known.rglob("*.png")]
        data.mkdir()
        for shard in range(SHARDS):
            with tarfile.open(data / f"{shard}.tar", "w") as tar:
                for number in range(count // SHARDS):
                    member, content = tarfile.TarInfo(f"{number}.png"), contents[random.integers(200)]
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
        commands = [
            ["distclass", "predict", model, data, folder / "out", "--overwrite", "--quiet"],
            ["benchmarks.bag", model, extractor, data, known],
        ]
        jobs = [
            partial(subprocess.check_output, [sys.executable, "-m", *map(str, each)]) for each in commands
        ]
        own, peer = np.min([[timeit(job, number=1) for job in jobs] for _ in range(3)], axis=0)
        yield (
            own <= peer,
            f"{count:,} pictures of {side} x {side}, {extractor}: {own:.1f} s; dask.bag {peer:.1f} s",
        )


if __name__ == "__main__":
    run_parts(__doc__, [rows, lake, files, shards])
