"""A stored model on labelled data, and the rows that count in no figure, since it was trained on them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import distclass
from distclass import DistclassWarning, InputError
from distclass.cli.commands import cli
from distclass.estimators import CombinedBayesClassifier
from tests.samples import SCREENING, blobs, clinic, flip_a_bit, read

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::distclass.DistclassWarning"),
]
OPTIONS = SCREENING | {"members": "knn,nb", "sensitivity": 0.9}
NEW = clinic(120, seed=1, prefix="Q")


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    return Path(
        distclass.train(clinic(), tmp_path_factory.mktemp("stored") / "model", client=client, **OPTIONS)[
            "model"
        ]
    )


@pytest.fixture
def warnings_of(client, tmp_path):
    def run(verb, model, data, **options):
        return getattr(distclass, verb)(
            model, data, tmp_path / verb, overwrite=True, client=client, **options
        )["warnings"]

    return run


def test_it_gives_what_evaluate_gives_against_a_test_set(model, client, tmp_path):
    shown = {"by": "sex", "prevalence": 0.05, "importance": True, "client": client}
    found = distclass.validate(model, NEW, tmp_path / "v", **shown)
    expected = distclass.evaluate(clinic(), tmp_path / "e", test=NEW, **OPTIONS, **shown)
    assert found.keys() - expected.keys() == {"model", "model_id"}
    assert {key for key in expected if found[key] != expected[key]} == {"report", "method", "scale"}
    ours, theirs = (read(tmp_path / name / "predictions") for name in "ve")
    pd.testing.assert_frame_equal(ours.drop(columns="model_id"), theirs.drop(columns="model_id"))
    assert distclass.inspect(tmp_path / "v/predictions")["model_id"] == found["model_id"]


def test_the_command(model, client, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    arguments = ["validate", str(model), str(tmp_path / "new.csv"), str(tmp_path / "r"), "--by", "sex,age:60"]
    with client.as_current():
        planned, ran = (CliRunner().invoke(cli, arguments + more) for more in (["--dry-run"], []))
    assert "Plan for 120 rows" in planned.stdout
    assert (ran.exit_code, "validation of the model" in ran.stdout, ">=60" in ran.stdout) == (0, True, True)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (NEW.drop(columns="label"), {}, "no labelled rows"),
        (NEW.drop(columns="signal"), {}, "lacks .*'signal'"),
        (NEW, {"positive": "well"}, "rule is about 'ill'"),
        (NEW, {"by": "sax"}, r"no column 'sax' \(--by\). Did you mean 'sex'"),
        (NEW.drop(columns="group"), {"per_group": "max"}, "needs groups"),
    ],
)
def test_bad_input(model, warnings_of, data, options, message):
    with pytest.raises(InputError, match=message):
        warnings_of("validate", model, data, **options)


def test_a_model_of_the_first_release_can_be_validated_for_any_class(client, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "format-1"
    result = distclass.validate(
        stored / "model", stored / "cases.csv", tmp_path / "r", positive="b", client=client
    )
    then = read(stored / "predictions")
    assert result["fused"]["sensitivity"] == (then["label"][then["truth"] == "b"] == "b").mean()
    assert "does not know its training cases" in result["warnings"][0]


@pytest.mark.parametrize("verb", ["predict", "validate"])
def test_training_rows_are_known_by_their_values_and_patients_by_their_name(model, warnings_of, verb):
    old = clinic()
    assert warnings_of(verb, model, NEW.assign(id=old["id"][:120])) == []
    disguised = old[:7].assign(id=list("abcdefg"), group="Z").astype({"signal": np.float32}).iloc[::-1, ::-1]
    [said] = warnings_of(verb, model, pd.concat([NEW, disguised], ignore_index=True))
    assert said.startswith("7 of the 127 labelled rows are rows that the model was trained on")
    [said] = warnings_of(verb, model, NEW.replace({"group": {f"Q{n}": f"P{n}" for n in range(8)}}))
    # One stranger in 64 matches too.
    assert (
        16 <= int(said.split()[0]) <= 22 and "of the 120 labelled rows are of patients that the model" in said
    )


def test_row_numbers_are_no_ids_and_groups_are_compared_as_numbers(warnings_of, client, tmp_path):
    (X, y), (other, _), groups = blobs(), blobs(seed=1), np.arange(120) // 2
    with client.as_current():
        CombinedBayesClassifier(members=["nb"]).fit(X, y, groups).save(tmp_path / "m")
    assert (
        warnings_of("predict", tmp_path / "m", other, y=y) == warnings_of("predict", tmp_path / "m", X) == []
    )
    assert "120 of the 120" in warnings_of("predict", tmp_path / "m", X, y=y)[0]
    padded = [f"{each:03}" for each in groups]
    assert "120 of the 120" in warnings_of("predict", tmp_path / "m", other, y=y, groups=padded)[0]


def test_rows_that_are_equal_by_chance_are_no_sign(warnings_of, client, tmp_path):
    X, other = np.random.default_rng(0).integers(8, size=(2, 400, 3))
    y = np.arange(400) % 2
    distclass.train(X, tmp_path / "m", y=y, members="nb", client=client)
    assert len(set(map(tuple, X)) & set(map(tuple, other))) > 100
    assert warnings_of("predict", tmp_path / "m", other, y=y) == []
    assert "400 of the 400" in warnings_of("predict", tmp_path / "m", X, y=y)[0]


def test_rows_that_were_copied_to_balance_the_classes_are_known_all_the_same(warnings_of, client, tmp_path):
    X, y = blobs()
    distclass.train(np.r_[X, X], tmp_path / "m", y=np.r_[y, y], members="nb", client=client)
    assert (
        "20 of the 140" in warnings_of("predict", tmp_path / "m", np.r_[X[:20], X + 1], y=np.r_[y[:20], y])[0]
    )


def test_a_test_set_and_every_night_are_warned_of_too(model, client, tmp_path):
    renamed = pd.concat([clinic()[:30], NEW], ignore_index=True).assign(
        id=range(1000, 1150), group=range(150)
    )
    result = distclass.evaluate(clinic(), tmp_path / "r", test=renamed, client=client, **SCREENING)
    assert "30 of the 150 labelled rows are rows that" in result["warnings"][0]
    (tmp_path / "job.toml").write_text(
        f"[predict]\nmodel = '{model}'\ndata = 'rows.csv'\noutput = 'scores'\n"
    )
    nights = []
    for rows in (renamed.drop(columns="label"), renamed):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        nights.append(distclass.run(tmp_path / "job.toml", client=client))
    assert (nights[0]["warnings"], nights[1]["scored"], nights[1]["warnings"]) == (
        [],
        0,
        result["warnings"][:1],
    )
    assert (result["known"], nights[1]["known"], "known" in nights[0]) == (30, 30, False)
    assert nights[1]["accuracy"] == distclass.predict(model, NEW, tmp_path / "new", client=client)["accuracy"]
    assert distclass.inspect(nights[1]["predictions"])["accuracy"] == nights[1]["accuracy"]


def test_the_hashes_are_outside_the_id_and_are_verified(client, tmp_path):
    renamed = clinic().assign(group=lambda table: "x" + table["group"])
    ids = [
        distclass.train(data, tmp_path / name, client=client, **SCREENING)["model_id"]
        for name, data in {"one": clinic(), "other": renamed}.items()
    ]
    hashes = [tmp_path / name / "arrays.zarr/seen.patients_0" for name in ("one", "other")]
    assert ids[0] == ids[1] and (hashes[0] / "c.0").read_bytes() != (hashes[1] / "c.0").read_bytes()
    shutil.copy(hashes[0] / "c.0", hashes[1] / "c.0")
    flip_a_bit(hashes[0] / "c.0")
    for name in ("one", "other"):
        with pytest.raises(InputError, match=r"seen\.patients"):
            distclass.inspect(tmp_path / name, verify=True)


def test_data_without_groups_is_warned_of_if_the_model_had_them(model, client, tmp_path):
    with pytest.warns(DistclassWarning, match="not known whether a patient is on both sides"):
        distclass.validate(model, NEW.drop(columns="group"), tmp_path / "r", client=client)
