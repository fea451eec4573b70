"""Rate and peak memory of CSV ingest, beside pyarrow's streaming reader plus a plain zarr write.

    python benchmarks/csv_ingest.py [--gigabytes 2] [--features 100] [--folder DIR]

Each side runs in a fresh process, so that its peak memory is its own. Imports are not timed.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr
from pyarrow import csv
from zarr.codecs import BloscCodec

CHUNK_CELLS = 2 << 20


def write_table(path: Path, size: float, features: int) -> None:
    """Normal numbers of six decimals and a text label, until the file has `size` bytes."""
    random, rows = np.random.default_rng(0), CHUNK_CELLS // features
    with path.open("wb") as file:
        while file.tell() < size:
            columns = {f"f{number}": random.normal(size=rows).round(6) for number in range(features)}
            table = pa.table({**columns, "label": random.choice(["benign", "malignant"], rows)})
            csv.write_csv(table, file, csv.WriteOptions(include_header=file.tell() == 0))


def plain_ingest(table: Path, store: Path) -> None:
    """No checks and no labels; whole chunks only, so that none is written twice."""
    reader = csv.open_csv(table)
    features = len(reader.schema) - 1
    rows = CHUNK_CELLS // features
    lz4 = BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle")  # as ours; zarr's default is far slower
    X = zarr.create_array(store, shape=(0, features), chunks=(rows, features), dtype="f8", compressors=lz4)
    held: list[np.ndarray] = []
    for batch in reader:
        held.append(batch.drop_columns("label").to_tensor().to_numpy())
        if sum(map(len, held)) >= rows:
            block = np.concatenate(held)
            X.append(block[:rows])
            held = [block[rows:]]
    X.append(np.concatenate(held))


def measure(side: str, table: Path, store: Path) -> tuple[float, float]:
    """Seconds, and peak resident bytes."""
    if side == "distclass":
        from distclass import ingest

        start = time.perf_counter()
        ingest(table, store, label="label")
    else:
        start = time.perf_counter()
        plain_ingest(table, store)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2.0)
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--folder", help="where the table and the stores go for the run")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        table = Path(folder) / "table.csv"
        pool.submit(write_table, table, arguments.gigabytes * 1e9, arguments.features).result()
        megabytes, seconds = table.stat().st_size / 1e6, {}
        print(f"{megabytes:,.0f} MB of CSV, {arguments.features} features")
        for side in ("pyarrow+zarr", "distclass"):
            seconds[side], peak = pool.submit(measure, side, table, Path(folder) / side).result()
            rate = megabytes / seconds[side]
            print(f"{side:14}{seconds[side]:7.1f} s{rate:7.0f} MB/s   peak {peak / 1e6:,.0f} MB")
    print(f"distclass runs at {seconds['pyarrow+zarr'] / seconds['distclass']:.2f} of the plain rate")


if __name__ == "__main__":
    main()
