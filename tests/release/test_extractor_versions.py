"""Models of format 1 keep the features of `mammogram` and `fundus` that they were trained on.

The fixtures hold the store and the model that commit e62d6cb made of `write_pictures`, and its predictions.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image

import distclass
from distclass import InputError
from tests.images.samples import craniocaudal, fundus
from tests.samples import read

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "extractors-version-1"
PICTURES = {  # on which the versions differ
    "mammogram": craniocaudal,
    "fundus": lambda number: fundus(drusen=3 * number, scar=0.7, macula=(270, 270 + 4 * number)),
}
JOB = """
[ingest]
data = "images"
store = "store"
extractor = "{name}"

[predict]
model = "{model}"
data = "store"
output = "scores"
"""


def write_pictures(folder, name):
    for number in range(6):
        file = folder / "ab"[number // 3] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(255 * PICTURES[name](number)).astype(np.uint8)).save(file)
    return folder


@pytest.fixture(scope="module", params=PICTURES)
def organ(request, tmp_path_factory):
    name = request.param
    return name, FIXTURES / name, write_pictures(tmp_path_factory.mktemp(name) / "images", name)


def assert_answers_are_the_same(predictions, old):
    then = read(old / "predictions")
    pd.testing.assert_frame_equal(read(predictions)[then.columns], then, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_an_old_model_measures_images_as_it_did(organ, client, tmp_path):
    _, old, images = organ
    distclass.predict(old / "model", images, tmp_path / "out", client=client)
    assert_answers_are_the_same(tmp_path / "out", old)


@pytest.mark.slow
def test_a_new_store_is_refused_with_the_key_that_makes_an_old_one(organ, client, tmp_path):
    name, old, images = organ
    distclass.ingest(images, tmp_path / "new", extractor=name, client=client)
    with pytest.raises(InputError, match=f"with --set {name}.version=1"):
        distclass.predict(old / "model", tmp_path / "new", tmp_path / "out", client=client)
    distclass.ingest(images, tmp_path / "old", extractor=name, settings={f"{name}.version": 1}, client=client)
    then, now, new = (
        zarr.open_array(at / "X")[:] for at in (old / "store", tmp_path / "old", tmp_path / "new")
    )
    np.testing.assert_allclose(now, then, atol=1e-3)
    assert not np.allclose(new, then, atol=1e-2)


@pytest.mark.slow
def test_a_job_ingests_for_its_old_model(organ, client):
    name, old, images = organ
    job = images.with_name("job.toml")
    job.write_text(JOB.format(name=name, model=old / "model"))
    assert_answers_are_the_same(distclass.run(job, client=client)["predictions"], old)
