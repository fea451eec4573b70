"""Data larger than any worker, on two worker processes of 1 GB each.

    python -m benchmarks.scale [PART ...] [--folder DIR]

It writes about 12 GB under the folder. The exit status is 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import psutil
from dask.utils import key_split
from distributed import get_task_stream

import distclass
from benchmarks import fashion
from benchmarks.client import peak_memory
from benchmarks.parts import Check, run_parts
from benchmarks.races.members import on_all_cores
from distclass.compute.clusters import local_client

WIDTH, CLASSES, BLOCK = 32, 4, 250_000
FIVE = "knn,svm,nb,bn,c45"


def synthetic(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Four overlapping Gaussian classes."""
    centres = np.random.default_rng(0).standard_normal((CLASSES, WIDTH), np.float32) * 0.8
    random = np.random.default_rng(seed)
    y = random.integers(0, CLASSES, rows)
    return centres[y] + random.standard_normal((rows, WIDTH), np.float32), y


def parquet_file(folder: Path, rows: int) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / f"{rows}.parquet"
    schema = pa.schema([*((f"f{column}", pa.float32()) for column in range(WIDTH)), ("label", pa.int64())])
    if not path.exists():
        with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
            for start in range(0, rows, BLOCK):
                X, y = synthetic(min(BLOCK, rows - start), seed=rows + start)
                writer.write_table(pa.table([*np.asfortranarray(X).T, y], schema=schema))
    return path


@contextmanager
def cluster() -> Iterator[Any]:
    """Fails if a worker is killed, since its successor has another address."""
    with local_client(workers=2, threads=1, memory_limit="1GB") as client:
        before = set(client.nthreads())
        yield client
        if set(client.nthreads()) != before:
            raise SystemExit("A worker was killed.")


def timed(verb: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = verb(*arguments, overwrite=True, **options)
    return time.perf_counter() - started, result


def command(*arguments: Any) -> tuple[float, float, dict[str, Any]]:
    """A command on its own two workers: seconds, the client's peak in MB (with its scheduler), and the result."""
    how = ["--workers", "2", "--threads", "1", "--memory-limit", "1GB", "--overwrite", "--json", "--quiet"]
    started, peak, workers = time.perf_counter(), 0, set()
    with tempfile.TemporaryFile() as out:
        process = psutil.Popen([sys.executable, "-m", "distclass", *map(str, arguments), *how], stdout=out)
        while process.poll() is None:
            try:
                peak = max(peak, peak_memory(process.pid))
                workers |= {
                    child.pid for child in process.children() if "spawn_main" in " ".join(child.cmdline())
                }
            except (OSError, KeyError, psutil.Error):  # it has just ended
                pass
            time.sleep(0.1)
        if process.returncode or len(workers) > 2:
            raise subprocess.SubprocessError(
                f"{arguments}: status {process.returncode}, {len(workers)} workers"
            )
        out.seek(0)
        return time.perf_counter() - started, peak / 1e6, json.load(out)


def many_rows(folder: Path) -> Iterator[Check]:
    command("train", parquet_file(folder, 10_000), folder / "model", "--members", FIVE)
    seconds = {}
    for rows in (2_000_000, 20_000_000):
        reading, reader_peak, _ = command("ingest", parquet_file(folder, rows), folder / "store")
        scoring, scorer_peak, result = command("predict", folder / "model", folder / "store", folder / "out")
        seconds[rows] = reading + scoring
        yield (
            max(reader_peak, scorer_peak) < 600 and result["rows"] == rows,
            f"{rows:,} rows: ingest {reading:.0f} s, client {reader_peak:.0f} MB; "
            f"predict {scoring:.0f} s, client {scorer_peak:.0f} MB; accuracy {result['accuracy']:.2%}",
        )
    ratio = seconds[20_000_000] / seconds[2_000_000]
    yield ratio <= 11, f"ten times the rows take {ratio:.1f} times as long"
    taken, peak, result = command("train", folder / "store", folder / "nb", "--members", "nb")
    yield (
        result["rows"] == 20_000_000,
        f"naive Bayes trains on 20,000,000 rows in {taken:.0f} s, client {peak:.0f} MB",
    )


def million(folder: Path) -> Iterator[Check]:
    taken, peak, result = command("train", parquet_file(folder, 1_000_000), folder / "million")
    accuracy = command("predict", folder / "million", parquet_file(folder, 10_000), folder / "out")[2][
        "accuracy"
    ]
    yield (
        result["rows"] == 1_000_000,
        f"a default train on 1,000,000 rows: {taken:.0f} s, client {peak:.0f} MB, accuracy {accuracy:.2%}",
    )


def large_reference(folder: Path) -> Iterator[Check]:
    X = da.random.default_rng(0).standard_normal((1_500_000, 512), chunks=(8192, -1), dtype=np.float32)
    queries = np.random.default_rng(1).standard_normal((1000, 512), np.float32)
    settings = {"scale": "none", "knn.k": 5, "knn.metric": "euclidean", "tune_rows": 2000}
    with cluster() as client:
        labels = np.arange(len(X)) % 2
        training, _ = timed(
            distclass.train,
            X,
            folder / "knn",
            y=labels,
            members="knn",
            nearest=True,
            settings=settings,
            client=client,
        )
        scoring, _ = timed(distclass.predict, folder / "knn", queries, folder / "out", client=client)
    checked = queries[:20].astype(np.float64)
    gaps = X.map_blocks(
        lambda rows: (rows.astype(float) ** 2).sum(1)[:, None] - 2 * rows @ checked.T,
        chunks=(X.chunks[0], 20),
        dtype=float,
    )
    expected = np.argsort(gaps.compute(scheduler="threads"), axis=0)[:3].T
    exact = bool((np.stack(pd.read_parquet(folder / "out")["nearest"][:20]) == expected).all())
    yield (
        exact,
        f"kNN on {X.nbytes / 1e9:.2f} GB: train {training:.0f} s, 1,000 queries {scoring:.0f} s, exact: {exact}",
    )


def two_class_svm(folder: Path) -> Iterator[Check]:
    from sklearn.svm import SVC

    X, y, test, _ = fashion.standardised()
    footwear = np.isin(y, (5, 7, 9)).astype(int)
    settings = {"scale": "none", "svm.C": 10, "svm.gamma": 1 / 784}
    with cluster() as client:
        ours, _ = timed(
            distclass.train, X, folder / "svm", y=footwear, members="svm", settings=settings, client=client
        )
        distclass.predict(folder / "svm", test, folder / "out", client=client, overwrite=True)
    started = time.perf_counter()
    oracle = SVC(C=10, gamma=1 / 784, cache_size=4000).fit(X, footwear)
    theirs = time.perf_counter() - started
    share = np.mean(pd.read_parquet(folder / "out")["svm_label"] == on_all_cores(oracle.predict, test))
    yield (
        share >= 0.999,
        f"footwear against the rest, 60,000 rows: train {ours:.0f} s (SVC {theirs:.0f} s), {share:.2%} agree",
    )


def task_times(stream: get_task_stream) -> list[tuple[float, str]]:
    """The seconds that each task computed, and its name."""
    return [
        (span["stop"] - span["start"], key_split(task["key"]))
        for task in stream.data
        for span in task["startstops"]
        if span["action"] == "compute"
    ]


def overheads(folder: Path) -> Iterator[Check]:
    """What the projection for a large cluster rests on."""
    rows = 2_000_000
    data = parquet_file(folder, rows)
    with cluster() as client:
        distclass.train(parquet_file(folder, 10_000), folder / "model", members=FIVE, client=client)
        client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
        with get_task_stream(client) as stream:
            distclass.predict(folder / "model", data, folder / "out", client=client)
        moved = client.run(
            lambda dask_worker: sum(each["total"] for each in dask_worker.transfer_incoming_log)
        )
    tasks = len(stream.data)
    computing = sum(seconds for seconds, _ in task_times(stream))
    written = sum(path.stat().st_size for path in (folder / "out").iterdir())
    yield (
        tasks > 0,
        (
            f"{rows:,} rows are {tasks} tasks of {computing / tasks:.2f} s; "
            f"a row takes {1e6 * computing / rows:.0f} µs, "
            f"moves {sum(moved.values()) / rows:.0f} B between workers, and writes {written / rows:.0f} B"
        ),
    )


if __name__ == "__main__":
    run_parts(__doc__, [many_rows, million, large_reference, two_class_svm, overheads])
