"""Time the mammogram extractor against the same features in plain scipy and scikit-image.

    python benchmarks/mammogram_speed.py IMAGE_OR_FOLDER... [--limit 20]

Times are CPU time on one thread, after compiling, without decoding. Both sides find and pose the breast with
the same code, and both are charged for it. The exit status is 1 if values differ or a speed-up is under 5.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from threadpoolctl import threadpool_limits

from distclass.images.decode import decode, is_image
from distclass.images.extractors import get_extractor, mammogram
from distclass.images.extractors.breast import Breast, posed_breast
from distclass.images.extractors.muscle import find_muscle
from distclass.images.geometry import resized_mask
from distclass.images.measures import ANGLES
from distclass.kernels.texture_structure import FLOOR

TARGET = 5
# Counts of signs (patterns, valleys) move by a few pixels when a blur rounds differently.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def blur(grey: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(grey, sigma, mode="nearest", truncate=3)


def moments(values: np.ndarray) -> list[float]:
    values = values.astype(float)
    return [values.mean(), values.std(), stats.skew(values), stats.kurtosis(values)]


def structure(grey: np.ndarray, dense: np.ndarray, sigma: float) -> list[float]:
    step = max(1, int(sigma / 1.5))
    smooth, inside, reach = blur(grey, sigma)[::step, ::step], dense[::step, ::step], 3 * sigma / step
    down, across = np.diff(smooth, 2, axis=0)[:, 1:-1], np.diff(smooth, 2, axis=1)[1:-1]
    twist = (smooth[2:, 2:] - smooth[2:, :-2]) - (smooth[:-2, 2:] - smooth[:-2, :-2])
    mean, plus, cross = (np.pad(part, 1) for part in ((across + down) / 2, (across - down) / 2, twist / 4))
    directed = np.hypot(plus, cross)
    strength = np.hypot(mean, directed)
    alignment = np.hypot(blur(plus, reach), blur(cross, reach)) / (blur(directed, reach) + FLOOR)
    nearby = blur(strength, 1.5 * reach)[inside] + FLOOR
    mean, directed = mean[inside], directed[inside]
    return [
        np.corrcoef(mean, directed)[0, 1],
        np.corrcoef(mean / nearby, directed / nearby)[0, 1],
        np.mean(mean > FLOOR),
        stats.skew(mean / nearby),
        alignment[inside].mean(),
        np.log((directed.mean() + FLOOR) / (np.abs(mean).mean() + FLOOR)),
        np.log(strength[inside].mean() + FLOOR),
    ]


def patterns(grey: np.ndarray, dense: np.ndarray, step: int) -> np.ndarray:
    # As whole numbers, which scikit-image asks for; float32 has no finer steps near white.
    smooth = np.rint(blur(grey, step / 2)[::step, ::step].astype(float) * 2**26).astype(np.int32)
    codes = local_binary_pattern(smooth, 8, 1, "uniform")[1:-1, 1:-1][dense[::step, ::step][1:-1, 1:-1]]
    return np.bincount(codes.astype(int), minlength=10) / len(codes)


def above_fat(grey: np.ndarray, depth: np.ndarray) -> list[float]:
    bands = np.array_split(np.argsort(quantised(depth, 256), kind="stable"), mammogram.DEPTH_BANDS)
    fat = [np.percentile(grey[band], 10) for band in bands]
    excess = grey - np.interp(depth, [depth[band].mean() for band in bands], fat)
    shares = [np.sqrt(np.mean(excess > least)) for least in mammogram.EXCESSES]
    return [*shares, *moments(excess), *(excess[band].mean() for band in bands)]


def plain_default(breast: Breast) -> np.ndarray:
    core = ndimage.binary_erosion(breast.tissue & (breast.depth > mammogram.SKIN_DEPTH), np.ones((5, 5)))
    smooth = blur(breast.coarse, 3)
    dense = resized_mask(core & (smooth >= np.median(smooth[core])), breast.grey.shape)
    box = ndimage.find_objects(dense.astype(np.uint8))[0]
    grey, dense = breast.grey[box], dense[box]
    by_scale = np.array([structure(grey, dense, sigma) for sigma in mammogram.SIGMAS])
    return np.concatenate(
        [
            above_fat(breast.coarse[core], breast.depth[core]),
            by_scale.ravel(),
            np.diff(by_scale[:, -1]),
            *(patterns(grey, dense, step) for step in mammogram.PATTERN_STEPS),
        ]
    )


def fuzzy_threshold(levels: np.ndarray) -> float:
    """Fuzzy C-means as the textbook has it, over every pixel."""
    centres = np.percentile(levels, [15, 85], method="inverted_cdf").astype(float)
    for _ in range(200):
        squares = (levels - centres[:, None]) ** 2
        weights = (squares[::-1] / squares.sum(axis=0)) ** 2
        before, centres = centres, weights @ levels / weights.sum(axis=1)
        if np.abs(centres - before).max() < 1e-3:
            break
    return float(centres.mean())


def cooccurrence(grey: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    count = mammogram.OLIVER_LEVELS
    levels = np.where(cluster, quantised(grey, count), count).astype(np.uint8)  # one more level: outside
    counts = graycomatrix(levels, mammogram.OLIVER_DISTANCES, np.radians(ANGLES), count + 1, symmetric=True)
    shares = counts[:-1, :-1] / counts[:-1, :-1].sum(axis=(0, 1))
    i, j = np.indices((count, count))
    sums = np.array([shares[i + j == total].sum(axis=0) for total in range(2 * count - 1)])
    differences = np.array([shares[abs(i - j) == gap].sum(axis=0) for gap in range(count)])
    statistics = [
        *(graycoprops(shares, name) for name in ("contrast", "ASM", "entropy", "correlation")),
        2 * graycoprops(shares, "mean"),
        stats.entropy(sums),
        graycoprops(shares, "dissimilarity"),
        stats.entropy(differences),
        graycoprops(shares, "homogeneity"),
    ]
    return np.stack(statistics, axis=2).ravel()


def quantised(grey: np.ndarray, count: int) -> np.ndarray:
    return np.clip(grey * count, 0, count - 1).astype(np.uint8)


def plain_oliver(breast: Breast) -> np.ndarray:
    tissue = resized_mask(breast.tissue, breast.grey.shape)
    levels = quantised(breast.grey, mammogram.CLUSTER_LEVELS)
    bright = levels > fuzzy_threshold(levels[tissue])
    return np.concatenate(
        [
            [
                cluster.sum() / tissue.sum(),
                *moments(breast.grey[cluster]),
                *cooccurrence(breast.grey, cluster),
            ]
            for cluster in (tissue & ~bright, tissue & bright)
        ]
    )


PLAIN = {"default": plain_default, "oliver": plain_oliver}


def timed(
    measure: Callable[[np.ndarray], np.ndarray], pictures: list[np.ndarray]
) -> tuple[np.ndarray, float]:
    """The features, and the seconds an image."""
    measure(pictures[0])
    start = time.process_time()
    features = np.array([measure(pixels) for pixels in pictures])
    return features, (time.process_time() - start) / len(pictures)


def compare(features: str, pictures: list[np.ndarray]) -> bool:
    ours, our_time = timed(get_extractor("mammogram", {"features": features}).measure, pictures)
    plain, plain_time = timed(lambda pixels: PLAIN[features](posed_breast(pixels, find_muscle)), pictures)
    _, posing_time = timed(lambda pixels: posed_breast(pixels, find_muscle).depth[0, 0], pictures)
    same = np.allclose(ours, plain, **TOLERANCE)
    print(
        f"{features:8} {ours.shape[1]:3} features: distclass {1000 * our_time:4.0f} ms an image, "
        f"plain {1000 * plain_time:4.0f} ms, {plain_time / our_time:4.1f}x "
        f"({(plain_time - posing_time) / (our_time - posing_time):.1f}x without the shared posing); "
        f"values {'agree' if same else 'DIFFER'} (largest difference {np.abs(ours - plain).max():.0e})"
    )
    return same and plain_time >= TARGET * our_time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--limit", type=int, default=20, help="how many images to time")
    options = parser.parse_args()
    files = [path for path in options.paths if path.is_file()]
    files += [file for path in options.paths for file in sorted(path.rglob("*")) if is_image(file.name, b"")]
    if not files:
        parser.error("no images were found")
    pictures = [decode(file.read_bytes()).pixels for file in files[: options.limit]]
    with threadpool_limits(1):
        passed = [compare(features, pictures) for features in PLAIN]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
