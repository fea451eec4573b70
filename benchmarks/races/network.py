"""A whole `ingest` with dinov2, and `predict` with a wrapped network, beside loops in torch and OpenVINO.

Each side is a fresh process that may use every core, and is timed from its start to its end: imports, loading the
weights, decoding, the same pooling, and saving. The features are compared on pictures of the network's size, since
Pillow rounds a resized picture to bytes, and we do not.

Install OpenVINO with `pip install --no-deps openvino`, which leaves out its telemetry. It runs our float32 graph, in
the precision that it chooses: bfloat16 where the processor has that. The targets for int8 are for processors with VNNI.
"""

import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.races.race import CORES, Peer, Race, Verdict, python, real_data

MODEL, SIZE, BATCH, IMAGES = "facebook/dinov2-small", 224, 8, 400
MOST_DIFFERENCE = 1e-4  # of the features' spread. Unrelated features would differ by about 1
MOST_ROUNDED = 0.3  # the same in int8. `benchmarks.image_accuracy` shows what that costs
INT8 = "--set", "dinov2.precision=int8"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def transformers_loop(folder: Path, output: Path) -> None:
    """The peer. Threads decode the next pictures while torch works, and no image processor slows it down."""
    import torch
    from transformers import AutoModel

    def read(file: Path) -> np.ndarray:
        return np.array(Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR))

    torch.set_num_threads(CORES)
    model = AutoModel.from_pretrained(MODEL, local_files_only=True).eval()
    mean, std = torch.tensor(MEAN), torch.tensor(STD)
    files, rows, quarter = sorted(folder.iterdir()), [], model.config.num_hidden_layers // 4
    with ThreadPoolExecutor(CORES) as threads, torch.inference_mode():
        pictures = threads.map(read, files)
        for start in range(0, len(files), BATCH):
            stacked = torch.from_numpy(np.stack([next(pictures) for _ in files[start : start + BATCH]]))
            result = model(((stacked / 255 - mean) / std).permute(0, 3, 1, 2), output_hidden_states=True)
            parts = [result.last_hidden_state[:, 0]]
            for tokens in result.hidden_states[quarter::quarter]:
                patches = model.layernorm(tokens[:, 1:])
                parts += [patches.mean(1), patches.std(1, correction=0)]
            rows.append(torch.cat(parts, 1).numpy())
    np.save(output, np.concatenate(rows))


def openvino_loop(folder: Path, output: Path) -> None:
    """The other peer, set up for throughput: a picture on each core, while threads decode the next."""
    import openvino

    mean, std = (np.array(each, np.float32)[:, None, None] for each in (MEAN, STD))
    model = openvino.compile_model(folder.parent / "float32.onnx", "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    queue, rows = openvino.AsyncInferQueue(model), {}
    queue.set_callback(
        lambda done, row: rows.update({row: np.hstack([each.data for each in done.output_tensors])})
    )
    with ThreadPoolExecutor(CORES) as threads:
        for row, pixels in enumerate(threads.map(tensor_of, sorted(folder.iterdir()))):
            queue.start_async(np.ascontiguousarray((pixels - mean) / std)[None], row)
    queue.wait_all()
    np.save(output, np.vstack([rows[row] for row in sorted(rows)]))


def ours(folder: Path, *options: str) -> Path:
    store = folder.with_suffix(".store")
    python("-m", "distclass", "ingest", folder, store, "--extractor", "dinov2", "--overwrite", *options)
    return store


def theirs(folder: Path, loop: str = "transformers_loop") -> Path:
    python("-m", __name__, loop, folder, output := folder.with_suffix(".npy"))
    return output


def agreement(store: Path, output: Path, most: float) -> Verdict:
    import zarr

    found, expected = zarr.open_array(store / "X", mode="r")[:], np.load(output)
    apart = np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))
    return bool(apart < most), f"features within {apart:.1g} of their spread"


def busi(folder: Path) -> tuple[Path, Path]:
    """Make a folder of pictures to time, and one of a few that have the network's size."""
    images, small = folder / "images", folder / "small"
    images.mkdir()
    small.mkdir()
    for number, file in enumerate(sorted(real_data("busi").glob("*.png"))[:IMAGES]):
        shutil.copy(file, images)
        if number < BATCH:
            Image.open(file).convert("RGB").resize((SIZE, SIZE)).save(small / file.name)
    return images, small


def dinov2(folder: Path) -> Iterator[Race]:
    images, small = busi(folder)
    verdict = agreement(ours(small), theirs(small), MOST_DIFFERENCE)
    peer = Peer("`transformers`, in batches", partial(theirs, images), 1.1)
    yield Race(
        f"`ingest` with `dinov2`: {IMAGES} images of BUSI", partial(ours, images), [peer], lambda *_: verdict
    )
    early = partial(ours, images, "--set", "dinov2.blocks=9")
    yield Race(
        "the same with `dinov2.blocks=9`",
        early,
        [replace(peer, name="`transformers`, all 12 blocks", target=None)],
    )


def int8(folder: Path) -> Iterator[Race]:
    from distclass.images.extractors import get_extractor

    images, _ = busi(folder)
    (folder / "float32.onnx").write_bytes(get_extractor("dinov2").fetch())
    peers = [
        Peer("OpenVINO, at its default precision", partial(theirs, images, "openvino_loop"), 1.1),
        Peer("`transformers`, in batches", partial(theirs, images), 3),
    ]
    title = f"`ingest` with `dinov2` at `int8`: {IMAGES} images of BUSI"
    yield Race(title, partial(ours, images, *INT8), peers, partial(agreement, most=MOST_ROUNDED))


def lean_views(folder: Path) -> Iterator[Race]:
    """Both sides use workers that are running. Accuracy is cross-validated by patient, each fold choosing its views."""
    import distclass
    from benchmarks.image_accuracy import MIAS
    from benchmarks.races.jobs import predicted, two_workers

    images, store, scores = real_data("mini-mias/images"), folder / "store", []
    with two_workers() as how:
        distclass.ingest(images, store, label_file=images.parent / "labels.csv", **MIAS, **how)
        for name in "lean", "full":
            distclass.train(store, folder / name, lean=name == "lean", **how)
            report = distclass.evaluate(store, folder / "report", lean=name == "lean", outer_folds=5, **how)
            scores.append(report["fused"]["accuracy"])
        verdict = scores[0] >= scores[1] - 0.01, "accuracy {:.1%} and {:.1%}".format(*scores)
        lean, full = (partial(predicted, folder / name, images, **how) for name in ("lean", "full"))
        title = "scoring after `train --lean`: mini-MIAS with `mammogram,dinov2`"
        yield Race(title, lean, [Peer("the full model", full, 3)], lambda *_: verdict)


def resnet() -> Any:
    """Build a ResNet-18 of three classes. Its weights are random, which costs the same time."""
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=3)
    return ResNetForImageClassification(config).eval()


def tensor_of(file: Path) -> np.ndarray:
    pixels = np.array(
        Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR), np.float32
    )
    return pixels.transpose(2, 0, 1) / 255


def loader_loop(folder: Path, output: Path) -> None:
    import torch

    def batch(files: list[Path]) -> Any:
        return torch.from_numpy(np.stack(list(map(tensor_of, files)))).to(memory_format=torch.channels_last)

    torch.set_num_threads(CORES)
    model = resnet().to(memory_format=torch.channels_last)
    loader = torch.utils.data.DataLoader(sorted(folder.iterdir()), 16, collate_fn=batch, num_workers=1)
    with torch.inference_mode():
        np.save(output, torch.cat([model(each).logits.softmax(1) for each in loader]).numpy())


def wrapped(folder: Path) -> Iterator[Race]:
    import pandas as pd
    import torch

    (images := folder / "images").mkdir()
    for file in real_data("busi").glob("*.png"):
        Image.open(file).resize((SIZE, SIZE)).save(images / file.name)
    torch.onnx.export(resnet(), (torch.rand(1, 3, SIZE, SIZE),), folder / "own.onnx", verbose=False)
    python("-m", "distclass", "wrap", folder / "own.onnx", folder / "model", "--classes", "a,b,c")

    def compare(*_: Any) -> Verdict:
        found = pd.read_parquet(folder / "out", columns=["p_a", "p_b", "p_c"]).to_numpy()
        apart = abs(found - np.load(folder / "out.npy")).max()
        return bool(apart < MOST_DIFFERENCE), f"posteriors within {apart:.0e}"

    predict = partial(
        python, "-m", "distclass", "predict", folder / "model", images, folder / "out", "--overwrite"
    )
    peer = Peer(
        "a `DataLoader` loop", partial(python, "-m", __name__, "loader_loop", images, folder / "out.npy"), 1
    )
    yield Race("`predict` with a wrapped ResNet-18: 600 images of BUSI", predict, [peer], compare)


RACES = (dinov2, int8, lean_views, wrapped)

if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
