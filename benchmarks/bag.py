"""What a user could write to score tars, with the same decoder, extractor and model: a dask.bag over `tarfile`.

python -m benchmarks.bag MODEL EXTRACTOR TARS OUT
"""

import sys
import tarfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask.bag
import numpy as np
import pandas as pd

import distclass
from distclass.images.decode import decode
from distclass.images.extractors import get_extractor

_loaded = cache(lambda model: distclass.load_model(model))


def score(model: str, extractor: str, out: Path, path: Path) -> None:
    measure, names, rows = get_extractor(extractor).measure, [], []
    with tarfile.open(path) as tar:
        for member in tar:
            file: Any = tar.extractfile(member)
            names.append(member.name)
            rows.append(measure(decode(file.read()).pixels))
    frame = pd.DataFrame(_loaded(model).predict_proba(np.stack(rows))).rename(columns=str)
    frame.assign(id=names).to_parquet(out / f"{path.stem}.parquet")


if __name__ == "__main__":
    from benchmarks import bag  # so that workers find `score` by its module

    model, extractor, tars, out = sys.argv[1:]
    paths = dask.bag.from_sequence(sorted(Path(tars).iterdir()), partition_size=1)
    paths.map(partial(bag.score, model, extractor, Path(out))).compute(chunksize=1)
