"""Nightly rescoring of Fashion-MNIST as PNG files: does the work follow what changed?

    python -m benchmarks.nightly [--files 70000] [--work FOLDER]

Every run is a process of its own, timed once its cluster is up. What is left of start-up (the decoders' processes,
loading compiled kernels) is measured as a first run on two files; the share of the first run is given with and
without it. Memory is the peak of the client alone. The exit status is 1 if a target is missed.
"""

import argparse
import io
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import distclass
from benchmarks import fashion
from benchmarks.client import peak_memory
from distclass.compute.clusters import local_client
from distclass.nightly.run import run

TRAINING_FILES = 1000
FILES_A_FOLDER = 500
MOST_SHARE_OF_FIRST = 0.15


@dataclass(frozen=True)
class Night:
    result: dict[str, Any]
    seconds: float
    peak: int  # bytes


def save(path: Path, pixels: np.ndarray) -> None:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png", compress_level=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.getvalue())


def name_of(number: int, ending: str = "") -> str:
    return f"shelf-{number // FILES_A_FOLDER:03}/{number:06}{ending}.png"


def add_one_percent(archive: Path, images: np.ndarray) -> int:
    chosen = random.Random(0).sample(range(len(images)), max(1, len(images) // 100))
    for number in chosen:
        save(archive / name_of(number, "-new"), images[number, :, ::-1])
    return len(chosen)


def timed_run(job: Path) -> Night:
    with local_client(workers=1) as client:
        client.run(_import_on_worker)
        started = time.perf_counter()
        result = run(job, client=client, quiet=True)
        return Night(result, time.perf_counter() - started, peak_memory())


def _import_on_worker() -> None:
    """To unpickle this, a worker imports this file, and distclass with it."""


def night(title: str, job: Path) -> Night:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        found = process.submit(timed_run, job).result()
    counts = "".join(f"{found.result[key]:>11,}" for key in ("rows", "extracted", "scored"))
    print(f"{title:<26}{counts}{found.seconds:>9.2f}{found.peak / 1e6:>11.0f}", flush=True)
    return found


def job_for(archive: Path) -> Path:
    job = archive.with_suffix(".toml")
    job.write_text(f'[predict]\nmodel = "model"\ndata = "{archive.name}"\noutput = "{archive.name}-scores"\n')
    return job


def prepare(work: Path, images: np.ndarray, labels: np.ndarray) -> None:
    for number in range(min(TRAINING_FILES, len(images))):
        save(work / "known" / f"class-{labels[number]}" / f"{number}.png", images[number])
    for number, pixels in enumerate(images):
        save(work / "archive" / name_of(number), pixels)
    distclass.train(work / "known", work / "model", extractor="pixels", members="nb", folds=2, quiet=True)


def start_up_seconds(work: Path, images: np.ndarray) -> float:
    """The least of three, of which the first also compiles the kernels."""
    archives = [work / f"two-files-{number}" for number in range(3)]
    for archive in archives:
        for number in range(2):
            save(archive / name_of(number), images[number])
    return min(night("start-up", job_for(archive)).seconds for archive in archives)


def three_nights(archive: Path, images: np.ndarray, start_up: float) -> dict[str, bool]:
    job = job_for(archive)
    first, same = night("first", job), night("nothing changed", job)
    added = add_one_percent(archive, images)
    grown = night("1% new", job)
    share = max(0, grown.seconds - start_up) / (first.seconds - start_up) if first.seconds > start_up else 1
    shares = f"{share:.1%} of the first run ({grown.seconds / first.seconds:.1%} with start-up)"
    return {
        "nothing changed, no work": same.result["extracted"] == same.result["scored"] == 0,
        f"only the {added:,} new files": grown.result["extracted"] == grown.result["scored"] == added,
        f"1% new takes {shares}": share <= MOST_SHARE_OF_FIRST,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--files", type=int, default=70_000)
    parser.add_argument("--work", type=Path, help="where to put the temporary folder")
    options = parser.parse_args()
    rows, labels = (values[: options.files] for values in fashion.pixels())
    images = rows.reshape(-1, 28, 28)
    print(f"{'run':<26}{'rows':>11}{'extracted':>11}{'scored':>11}{'seconds':>9}{'client MB':>11}")
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        work = Path(name)
        prepare(work, images, labels)
        start_up = start_up_seconds(work, images)
        targets = three_nights(work / "archive", images, start_up)
    for text, is_met in targets.items():
        print(f"{'met   ' if is_met else 'MISSED'} {text}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
