"""Every verb, with every path on S3 and workers in other processes."""

import io

import numpy as np
import pandas as pd
import pytest

import distclass
from distclass import InputError
from distclass.pipeline.evaluate import evaluate
from tests.nightly.nights import CLASSES, png

pytestmark = pytest.mark.slow


def read(folder):
    parts = [name for name in folder.children() if name != "_SUCCESS"]
    return pd.concat(pd.read_parquet(io.BytesIO((folder / name).read_bytes())) for name in parts)


def test_a_table_from_ingest_to_inspect(s3, two_workers, tmp_path):
    label = np.arange(40) % 2
    frame = pd.DataFrame(np.random.default_rng(0).normal(5 * label[:, None], 1, (40, 2)), columns=["a", "b"])
    frame.assign(label=label).to_csv(tmp_path / "cases.csv", index=False)
    (s3 / "cases.csv").write_bytes((tmp_path / "cases.csv").read_bytes())
    url, on = str(s3), {"client": two_workers}
    training = {"members": "knn,nb", "folds": 2, **on}

    assert distclass.ingest(f"{url}/cases.csv", f"{url}/store", **on)["rows"] == 40
    trained = distclass.train(f"{url}/store", f"{url}/model", **training)
    assert (
        trained["model_id"]
        == distclass.train(tmp_path / "cases.csv", tmp_path / "model", **training)["model_id"]
    )
    distclass.predict(f"{url}/model", f"{url}/store", f"{url}/out", settings={"chunk_rows": 10}, **on)
    with pytest.raises(InputError, match="--overwrite"):
        distclass.predict(f"{url}/model", f"{url}/cases.csv", f"{url}/out", **on)
    distclass.predict(f"{url}/model", f"{url}/cases.csv", f"{url}/out", overwrite=True, **on)
    assert list(read(s3 / "out")["label"]) == list(label)
    assert evaluate(f"{url}/store", f"{url}/report", outer_folds=2, **training)["fused"]["accuracy"] == 1
    assert b"</html>" in (s3 / "report/report.html").read_bytes()

    kinds = [distclass.inspect(f"{url}/{name}", verify=True)["kind"] for name in ("store", "model", "out")]
    assert kinds == ["feature store", "model", "predictions"]
    left = {path.split("/")[2] for path in s3.fs.find(s3.path)}
    assert left == {"cases.csv", "model", "out", "report", "store"}


def test_images_and_their_label_sheet(s3, two_workers):
    names = {f"{label}-{number}": label for label in CLASSES for number in range(4)}
    for seed, (name, label) in enumerate(names.items()):
        (s3 / f"images/{name}.png").write_bytes(png(CLASSES[label], seed))
    (s3 / "labels.csv").write_bytes(pd.Series(names, name="label").to_csv(index_label="id").encode())
    reading = {"label_file": f"{s3}/labels.csv", "client": two_workers}
    distclass.train(f"{s3}/images", f"{s3}/model", extractor="pixels", members="nb", folds=2, **reading)
    result = distclass.predict(f"{s3}/model", f"{s3}/images", f"{s3}/out", **reading)
    answers = distclass.read(f"{s3}/out")
    assert (result["rows"], result["known"]) == (8, 8) and answers["label"].equals(answers["truth"])
