"""Time a whole `distclass ingest --extractor dinov2` beside a batched loop in transformers.

    python benchmarks/network_speed.py FOLDER [--limit 400] [--repeats 3] [--batch 8] [--model facebook/dinov2-small]

Each side is a fresh process that may use every core, and is timed from its start to its end: imports, loading the
weights, decoding, the same pooling, and saving. They take turns, after one untimed round that compares the features.
That round is on pictures of the network's size, since Pillow rounds a resized picture to bytes, and we do not.
The exit status is 1 if ours is the slower, or if the features differ.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIZE = 224
CORES = len(os.sched_getaffinity(0))
SUFFIXES = {".jpg", ".jpeg", ".png", ".pgm", ".bmp"}
MOST_DIFFERENCE = 1e-4  # of the features' spread. Unrelated features would differ by about 1


def transformers_loop(folder: Path, output: Path, name: str, batch: int) -> None:
    """The peer. Threads decode the next pictures while torch works, and no image processor slows it down."""
    from concurrent.futures import ThreadPoolExecutor

    import torch
    from transformers import AutoModel

    def read(file: Path) -> np.ndarray:
        return np.array(Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR))

    torch.set_num_threads(CORES)
    model = AutoModel.from_pretrained(name, local_files_only=True).eval()
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    files, rows, quarter = sorted(folder.iterdir()), [], model.config.num_hidden_layers // 4
    with ThreadPoolExecutor(CORES) as threads, torch.inference_mode():
        pictures = threads.map(read, files)
        for start in range(0, len(files), batch):
            stacked = torch.from_numpy(np.stack([next(pictures) for _ in files[start : start + batch]]))
            result = model(((stacked / 255 - mean) / std).permute(0, 3, 1, 2), output_hidden_states=True)
            parts = [result.last_hidden_state[:, 0]]
            for tokens in result.hidden_states[quarter::quarter]:
                patches = model.layernorm(tokens[:, 1:])
                parts += [patches.mean(1), patches.std(1, correction=0)]
            rows.append(torch.cat(parts, 1).numpy())
    np.save(output, np.concatenate(rows))


def seconds_of(*arguments: object) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started


def one_round(files: list[Path], name: str, batch: int) -> tuple[float, float, float]:
    """Give our seconds, the peer's, and the relative difference between the features."""
    import zarr

    with tempfile.TemporaryDirectory() as scratch:
        folder, store, output = (Path(scratch, part) for part in ("images", "store", "peer.npy"))
        folder.mkdir()
        for number, file in enumerate(files):
            (folder / f"{number:06}{file.suffix}").write_bytes(file.read_bytes())
        extractor = "--extractor", "dinov2", "--set", f"dinov2.model={name}"
        ours = seconds_of("-m", "distclass", "ingest", folder, store, *extractor)
        peer = seconds_of(__file__, folder, "--model", name, "--batch", batch, "--peer-output", output)
        expected, found = np.load(output), zarr.open_array(store / "X", mode="r")[:]
    return ours, peer, float(np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--limit", type=int, default=400, help="how many images to time")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch", type=int, default=8, help="of the peer")
    parser.add_argument("--model", default="facebook/dinov2-small", help="one with ImageNet's normalisation")
    parser.add_argument("--peer-output", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer_output:
        transformers_loop(given.folder, given.peer_output, given.model, given.batch)
        return 0
    found = [file for file in sorted(given.folder.rglob("*")) if file.suffix.lower() in SUFFIXES]
    files = found[: given.limit]
    if len(files) < 2:
        parser.error("it takes at least two images")
    print(f"{len(files)} images, {CORES} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for number, file in enumerate(files[:8]):
            Image.open(file).convert("RGB").resize((SIZE, SIZE)).save(Path(scratch, f"{number}.png"))
        *_, difference = one_round(sorted(Path(scratch).iterdir()), given.model, given.batch)
    rounds = [one_round(files, given.model, given.batch) for _ in range(given.repeats)]
    for ours, peer, _ in rounds:
        print(f"distclass {ours:.1f} s, transformers {peer:.1f} s: {peer / ours:.2f}x")
    ratio = statistics.median(peer / ours for ours, peer, _ in rounds)
    print(f"distclass is {ratio:.2f} times as fast. The features differ by {difference:.0e} of their spread.")
    return 0 if ratio > 1 and difference < MOST_DIFFERENCE else 1


if __name__ == "__main__":
    sys.exit(main())
