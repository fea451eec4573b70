"""How often the square of the greatest effect touches a mark that was planted in the pictures of one class.

    python -m benchmarks.marks FOLDER_OF_PICTURES EXTRACTOR [--side 0.1] [--mark white|dark|checks] [--seed 0]

A default model learns from 300 of the pictures, of which every other has the mark at a random place. Then 30 further
pictures get one, and are explained.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import distclass

SIDE, LEARNT, EXPLAINED = 224, 300, 30


def planted(file: Path, kind: str, side: int, random: np.random.Generator) -> tuple[np.ndarray, int, int]:
    pixels = np.array(Image.open(file).convert("RGB").resize((SIDE, SIDE)))
    top, left = random.integers(0, SIDE - side + 1, 2)
    checks = 255 * (np.indices((side, side, 1))[:2] // 4).sum(axis=0) % 510
    if kind:
        pixels[top : top + side, left : left + side] = {"white": 255, "dark": 0, "checks": checks}[kind]
    return pixels, top, left


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("extractor")
    parser.add_argument("--side", type=float, default=0.1, help="of the mark, as a share of the picture's")
    parser.add_argument("--mark", default="white", choices=["white", "dark", "checks"])
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    random, side, marks = np.random.default_rng(asked.seed), round(asked.side * SIDE), {}
    files = random.permutation(sorted(asked.pictures.rglob("*.[pj][np]g")))[: LEARNT + EXPLAINED]
    with tempfile.TemporaryDirectory() as root:
        for number, file in enumerate(files):
            folder = "new" if number >= LEARNT else "learnt/plain" if number % 2 else "learnt/marked"
            pixels, *marks[f"{number}.png"] = planted(
                file, asked.mark * ("plain" not in folder), side, random
            )
            Path(root, folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(Path(root, folder, f"{number}.png"))
        distclass.train(f"{root}/learnt", f"{root}/model", extractor=asked.extractor, quiet=True)
        result = distclass.explain(f"{root}/model", f"{root}/new", f"{root}/why", limit=EXPLAINED, quiet=True)
        found = pd.read_parquet(result["explanations"])
    best = found.loc[found.groupby("id")["effect"].idxmax()]
    top, left = np.array([marks[name] for name in best["id"]]).T / SIDE
    touches = (best["left"] < left + side / SIDE) & (best["right"] > left)
    touches &= (best["top"] < top + side / SIDE) & (best["bottom"] > top)
    is_found = best["label"] == "marked"
    print(
        f"{asked.pictures.name}, {asked.extractor}, {asked.mark} mark of {asked.side:g}: touched in {touches.sum()} of "
        f"{len(best)}, and in {touches[is_found].sum()} of the {is_found.sum()} that the model calls marked"
    )


if __name__ == "__main__":
    main()
