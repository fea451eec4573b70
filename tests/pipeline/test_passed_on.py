"""What people pass on names no patient: a model, its predictions of others, and the report."""

import json

import numpy as np
import pyarrow as pa
import pytest
import zarr
from PIL import Image

import distclass
from distclass.model.files import open_model
from distclass.model.seen import Key
from distclass.store.location import Location
from tests.samples import QUICK, files_under, read, ward

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
NUMBERS = 100_000 + np.random.default_rng(0).permutation(900_000)


def patients(numbers, seed, each=2):
    table = ward(each * len(numbers), seed).assign(group=np.repeat(numbers, each))
    table["noise"] += np.random.default_rng(seed).random(len(table))  # so that no two rows are equal
    return table.assign(id=[f"case-{number}-{row}" for row, number in enumerate(table["group"])])


def model_text(folder):
    """All that a model holds as text or as whole numbers, with its arrays unpacked."""
    arrays = (array[:] for _, array in zarr.open_group(folder / "arrays.zarr", mode="r").arrays())
    unpacked = [str(values.tolist()) for values in arrays if values.dtype.kind != "f"]
    return "\n".join([*unpacked, *(content.decode("latin-1") for content in files_under(folder).values())])


def named(text, secrets):
    words = set(text.translate(str.maketrans("[](),\"'/:", " " * 9)).split())
    return [each for each in map(str, secrets) if (each in words if each.isdigit() else each in text)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "pictures"])
def test_a_default_model_its_predictions_and_its_report_name_no_training_case(client, tmp_path, kind):
    home, sides = (
        tmp_path / "Quill-clinic",
        {"old": patients(NUMBERS[:20], 0), "new": patients(NUMBERS[20:30], 1)},
    )
    how = {}
    for side, table in sides.items():
        (home / side).mkdir(parents=True)
        if kind == "pictures":
            table["id"] += ".png"
            for name, level in zip(table["id"], table["glucose"], strict=True):
                noise = np.random.default_rng(int(100 * level)).normal(20 * level, 9, (32, 32))
                Image.fromarray(noise.astype(np.uint8)).save(home / side / name)
        table.to_csv(home / f"{side}.csv", index=False)
        sheet = {"data": home / side, "label_file": home / f"{side}.csv", "id": "id"}
        how[side] = (sheet if kind == "pictures" else {"data": home / f"{side}.csv"}) | {"client": client}
    distclass.train(model=tmp_path / "model", folds=2, **how["old"])
    distclass.predict(tmp_path / "model", out=tmp_path / "out", **how["new"])
    distclass.validate(tmp_path / "model", report=tmp_path / "validated", **how["new"])
    distclass.evaluate(report=tmp_path / "evaluated", folds=2, outer_folds=2, **QUICK, **how["old"])
    secrets = [*sides["old"]["id"], *NUMBERS[:20], "Quill", tmp_path.name]
    pages = [(tmp_path / each / "report.html").read_text() for each in ("validated", "evaluated")]
    for text in (model_text(tmp_path / "model"), read(tmp_path / "out").to_csv(), *pages):
        assert named(text, secrets) == []
    assert "novelty" in read(tmp_path / "out") and "nearest" not in read(tmp_path / "out")
    # The search does find them where they are.
    distclass.train(model=tmp_path / "open", nearest=True, **QUICK, **how["old"])
    distclass.predict(tmp_path / "open", out=tmp_path / "near", **how["new"])
    assert set(named(model_text(tmp_path / "open"), secrets)) >= set(sides["old"]["id"])
    assert named(read(tmp_path / "near").to_csv(), secrets)


@pytest.mark.parametrize("options", [{}, {"drop": "group"}])
def test_a_column_that_repeats_the_patients_is_set_aside_unless_it_is_asked_for(client, tmp_path, options):
    table = patients(NUMBERS[:60], 0, each=3).drop(columns="id")
    table = table.assign(
        who="PT" + table["group"].astype(str), label=np.where(table["group"] % 3, "well", "ill")
    )
    table, how = table.drop(columns=options.get("drop", [])), {"members": "nb", "client": client}
    assert list(distclass.train(table, tmp_path / "model", **how)["set_aside"]) == ["who"]
    assert named(model_text(tmp_path / "model"), table["who"]) == []
    assert distclass.predict(tmp_path / "model", table, tmp_path / "out", client=client)["known"] == 180
    assert "who" in distclass.train(table, tmp_path / "kept", categorical="who", **how)["columns"]


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients") / "model"
    distclass.train(patients(NUMBERS[:300], 0), folder, members="nb", client=client)
    return folder


def test_trying_all_numbers_finds_one_stranger_in_64_under_every_name(model):
    opened = open_model(Location.of(model))
    seen, hashes = opened.seen, Key.of_groups(opened.schema, pa.array(NUMBERS))[0].hashes
    matches = np.all(
        [seen.matches(Key(column, pattern, hashes)) for column, pattern in seen.patients], axis=0
    )
    assert matches[:300].all() and 1 / 70 < matches.mean() < 1 / 60
    stored = json.loads((model / "model.json").read_text())["seen"]["digests"]
    arrays = zarr.open_group(model / "arrays.zarr", mode="r")
    assert all(arrays[name][:].max() < 64 * 300 for name in stored if name != "seen.rows")


@pytest.mark.parametrize("rows_a_block", [None, 50])
def test_a_tenth_of_shared_patients_is_caught_and_matches_by_chance_are_not(
    model, client, tmp_path, rows_a_block
):
    def known(numbers):
        table = patients(numbers, 1, each=4).sample(frac=1, random_state=0)
        how = {"overwrite": True, "client": client, "settings": {"chunk_rows": rows_a_block}}
        found = distclass.predict(model, table, tmp_path / "out", **how)["known"]
        assert distclass.inspect(tmp_path / "out")["known"] == found
        return found

    assert 4 * 30 <= known(NUMBERS[270:570]) <= 4 * 42
    assert known(NUMBERS[300:600]) == 0


@pytest.mark.slow
def test_validate_catches_them_too_and_no_set_of_strangers(model, client, no_report, tmp_path):
    def known(numbers):
        return distclass.validate(
            model, patients(numbers, 1), tmp_path / "out", overwrite=True, client=client
        )["known"]

    assert 2 * 30 <= known(NUMBERS[270:570]) <= 2 * 42
    sizes = (10, 30, 100, 300, 1000, 5000)
    assert [known(NUMBERS[10_000 * (1 + at) :][:size]) for at, size in enumerate(sizes)] == [0] * len(sizes)


def test_a_test_set_is_held_to_the_whole_hashes_and_names_no_training_case(client, no_report, tmp_path):
    old, new = patients(NUMBERS[:30], 0), patients(NUMBERS[29:330], 1)
    result = distclass.evaluate(old, tmp_path / "out", test=new, members="knn", client=client)
    assert result["known"] == 2 and "nearest" not in distclass.read(tmp_path / "out")
