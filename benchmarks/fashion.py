"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from Debian's dataset-fashion-mnist or any folder of its files."""

import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
TRAINING_ROWS = 60_000


@cache
def pixels() -> tuple[np.ndarray, np.ndarray]:
    """All 70,000 rows of 784 bytes, the test rows last, and their labels."""
    if not FOLDER.is_dir():
        raise SystemExit(f"{FOLDER} is absent: apt-get install dataset-fashion-mnist, or set FASHION_MNIST.")

    def read(name: str, header: int) -> np.ndarray:
        parts = (
            gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes()) for part in ("train", "t10k")
        )
        return np.concatenate([np.frombuffer(part, np.uint8, offset=header) for part in parts])

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8).astype(np.int64)


@cache
def standardised() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training rows and labels, then test rows and labels, in float32 and scaled by the training rows."""
    images, y = pixels()
    X = images.astype(np.float32)
    X -= X[:TRAINING_ROWS].mean(axis=0, dtype=np.float64).astype(np.float32)
    X /= X[:TRAINING_ROWS].std(axis=0, dtype=np.float64).astype(np.float32)
    return X[:TRAINING_ROWS], y[:TRAINING_ROWS], X[TRAINING_ROWS:], y[TRAINING_ROWS:]
