"""Each stored kind has a version of its own."""

import json
import shutil

import pytest

import distclass
from distclass.errors import InputError
from distclass.store import model_files
from distclass.store.formats import Format
from tests.samples import cases


def test_a_new_version_of_one_kind_leaves_the_others_alone(cases_model, monkeypatch, tmp_path):
    monkeypatch.setattr(model_files, "FORMAT", Format("model", 98))
    distclass.ingest(cases(), tmp_path / "store")
    assert json.loads((tmp_path / "store/zarr.json").read_text())["attributes"]["distclass"]["format"] == 6
    assert distclass.inspect(cases_model)["kind"] == "model"

    description = shutil.copytree(cases_model, tmp_path / "model") / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=r"model format 99.*up to format 98"):
        distclass.inspect(tmp_path / "model")
