"""How much faster two workers measure an image archive than one.

    python benchmarks/image_scaling.py MINI_MIAS_FOLDER [--extractor mammogram] [--repeats 3]

Each worker is a process with one thread. The clock covers a whole `ingest`, with the listing and the start of
the decoding processes, but not the start of the cluster. It needs two idle cores.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import ExitStack

import distclass
from distclass.compute.clusters import local_client


def timed_ingest(client: object, folder: str, extractor: str) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        result = distclass.ingest(folder, f"{scratch}/store", extractor=extractor, client=client)
        return time.perf_counter() - started, result["rows"] - result["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="an image archive, such as mini-MIAS")
    parser.add_argument("--extractor", default="mammogram")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")

    seconds: dict[int, list[float]] = {1: [], 2: []}
    with ExitStack() as stack:
        clients = {count: stack.enter_context(local_client(workers=count, threads=1)) for count in seconds}
        # The first round fills the file cache and numba's. Taking turns spreads other load over both.
        for _ in range(1 + given.repeats):
            for count, client in clients.items():
                taken, images = timed_ingest(client, given.folder, given.extractor)
                seconds[count].append(taken)

    medians = {count: statistics.median(taken[1:]) for count, taken in seconds.items()}
    for count, median in medians.items():
        runs = ", ".join(f"{taken:.1f}" for taken in seconds[count][1:])
        print(f"workers={count}: {median:.1f} s ({runs}), {images / median:.1f} images a second")
    print(f"Two workers are {medians[1] / medians[2]:.2f} times as fast as one, on {images} images.")


if __name__ == "__main__":
    main()
