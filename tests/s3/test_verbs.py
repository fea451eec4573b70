"""Every verb, with every path on S3 and workers in other processes."""

import io

import numpy as np
import pandas as pd
import pytest

import distclass
from distclass import InputError
from distclass.pipeline.evaluate import evaluate
from tests.images.networks import tiny_onnx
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


def test_a_wrapped_network_is_stored_and_explained(s3, two_workers, tmp_path):
    url = str(s3)
    (s3 / "a.png").write_bytes(png(100, 0))
    distclass.wrap(tiny_onnx(tmp_path / "own.onnx"), f"{url}/model", classes=range(8))
    for overwrite in (False, True):
        distclass.explain(
            f"{url}/model", f"{url}/a.png", f"{url}/why", overwrite=overwrite, client=two_workers
        )
    assert len(pd.read_parquet(io.BytesIO((s3 / "why/explanations.parquet").read_bytes()))) == 49
    assert b'class="heat"' in (s3 / "why/cases.html").read_bytes()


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


@pytest.mark.parametrize("form", ["csv", "parts", "frame", "array"])
def test_data_that_is_too_large_for_tasks_goes_through_scratch(s3, two_workers, tmp_path, form):
    random = np.random.default_rng(0)
    X = random.normal(size=(30_000, 20))
    frame = pd.DataFrame(X).add_prefix("f").assign(id=random.permutation(len(X)), label=1 * (X[:, 0] > 0))
    frame.to_csv(tmp_path / "cases.csv", index=False)
    (s3 / "parts/a.csv").write_bytes(frame[:10_000].to_csv(index=False).encode())
    (s3 / "parts/b.csv").write_bytes(frame[10_000:].to_csv(index=False).encode())
    data = {"csv": tmp_path / "cases.csv", "parts": f"{s3}/parts", "frame": frame, "array": X}[form]
    roles = {"y": frame["label"].to_numpy()} if form == "array" else {"id": "id", "label": "label"}

    distclass.ingest(data, f"{s3}/store", client=two_workers, **roles)
    distclass.train(data, f"{s3}/model", members="nb", client=two_workers, **roles)
    distclass.predict(f"{s3}/model", data, f"{s3}/out", client=two_workers)

    np.testing.assert_array_equal(distclass.read(f"{s3}/store").filter(regex=r"\d$"), X)
    assert (read(s3 / "out")["label"].to_numpy() == frame["label"]).mean() > 0.95
    assert {name.split("/")[0] for name in s3.files()} == {"parts", "store", "model", "out"}
