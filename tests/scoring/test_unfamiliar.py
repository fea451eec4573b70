"""A row that is unlike the training rows is marked, gets no firm answer, and in numbers stops `predict`."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import distclass
from tests.samples import checkerboard, read, run_command, ward

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
NEW = ward(500, seed=1)
FAULTS = {
    "'glucose' is missing": NEW.assign(glucose=np.nan),
    "'glucose' is far above": NEW.assign(glucose=18 * NEW["glucose"]),
    "'glucose' is far below": NEW.assign(glucose=NEW["glucose"] / 18),
    "'smoker' is missing": NEW.assign(smoker=None),
    "'smoker' has the unseen category": NEW.assign(
        smoker=NEW["smoker"].str.encode("utf-8").str.decode("cp1252")
    ),
}


@pytest.fixture
def trained(client, tmp_path):
    """Trains a model, and gives the function that scores a table with it."""

    def train(table, members="nb", **options):
        distclass.train(table, tmp_path / "model", members=members, client=client, overwrite=True, **options)
        return lambda new, **how: distclass.load_model(tmp_path / "model").predict_frame(
            new, client=client, **how
        )

    return train


@pytest.fixture(scope="module")
def screening(client, tmp_path_factory):
    model = tmp_path_factory.mktemp("screening") / "model"
    rule = {"positive": "ill", "sensitivity": 0.95, "coverage": 0.9}
    distclass.train(ward(4000), model, members="nb", client=client, **rule)
    return model


def share(answers):
    return answers["unfamiliar"].notna().mean()


@pytest.mark.parametrize(
    "members",
    [
        "nb",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("knn", "svm", "bn", "c45", "logistic", "gbm", None)
        ),
    ],
)
def test_a_ruined_column_marks_its_rows_and_a_blank_column_of_noise_marks_none(trained, members):
    score = trained(ward(), members)
    for reason, table in FAULTS.items():
        assert score(table)["unfamiliar"].str.contains(reason, na=False).mean() >= 0.95, reason
    for calm in (NEW, NEW.assign(noise=np.nan), NEW.assign(colour=None), NEW.assign(colour="pink")):
        assert share(score(calm)) == 0


@pytest.mark.parametrize(("members", "expected"), [("nb", 1), pytest.param("c45", 0, marks=pytest.mark.slow)])
def test_a_wild_value_in_a_column_of_noise_counts_only_where_it_can_sway_a_member(trained, members, expected):
    assert share(trained(ward(), members)(NEW.assign(noise=1000 * NEW["noise"]))) == expected


def test_a_rule_keeps_its_sensitivity_when_a_fifth_of_the_rows_lack_the_strong_column(screening, client):
    new = ward(6000, seed=2)
    lacks = np.arange(len(new)) % 5 == 0
    found = distclass.load_model(screening).predict_frame(
        new.assign(glucose=new["glucose"].mask(lacks)), client=client
    )
    assert (found["decision"][new["label"] == "ill"] != "well").mean() == pytest.approx(0.95, abs=0.02)
    assert (
        set(found["decision"][lacks]) == {"review"} and (found["decision"][~lacks] == "review").mean() < 0.002
    )
    assert {tuple(each) for each in found["plausible"][lacks]} == {("ill", "well")}
    assert found["label"].notna().all()


@pytest.mark.slow
def test_a_report_says_how_many_rows_a_rule_with_one_threshold_sent_to_review(screening, client, tmp_path):
    distclass.validate(
        screening, NEW.assign(glucose=NEW["glucose"][100:]), tmp_path / "report", client=client
    )
    assert "It sends 20.0%" in (tmp_path / "report/report.html").read_text()


def test_predict_stops_on_a_ruined_table_and_resumes_when_told_to_go_on(screening, client, tmp_path):
    FAULTS["'glucose' is far above"].to_csv(data := tmp_path / "night.csv", index=False)
    with pytest.raises(
        distclass.DistclassError, match=r"500 of the 500 rows.*'glucose' is far above"
    ) as stop:
        distclass.predict(screening, data, tmp_path / "out", client=client)
    assert (stop.value.exit_status, stop.value.result["unfamiliar"]) == (3, 500)
    assert not (tmp_path / "out").exists()
    result = distclass.predict(screening, data, tmp_path / "out", client=client, max_unfamiliar=False)
    assert (result["resumed"], result["unfamiliar"], result["decided"]) == (500, 500, {"review": 500})
    assert distclass.inspect(tmp_path / "out")["unfamiliar"] == 500
    assert any("'glucose' is far above" in text for text in result["warnings"])


@pytest.mark.slow
def test_the_command_ends_with_status_3(screening, tmp_path):
    FAULTS["'glucose' is missing"].to_csv(data := tmp_path / "night.csv", index=False)
    stopped = run_command("predict", screening, data, tmp_path / "out", "--json")
    assert (stopped.returncode, json.loads(stopped.stdout)["exit_status"]) == (3, 3)
    assert "'glucose' is missing" in stopped.stderr
    assert (
        run_command("predict", screening, data, tmp_path / "out", "--max-unfamiliar", "false").returncode == 0
    )
    assert len(read(tmp_path / "out")) == 500


@pytest.mark.parametrize(
    ("rows", "blank", "limit", "stops"),
    [
        (9, 9, None, False),
        (10, 10, None, True),
        (40, 10, None, False),
        (39, 10, None, True),
        (9, 2, "10%", True),
    ],
)
def test_the_default_limit_takes_ten_rows_and_over_a_quarter(
    screening, client, tmp_path, rows, blank, limit, stops
):
    table = NEW[:rows].assign(glucose=NEW["glucose"][blank:])
    how = {"client": client} | ({"max_unfamiliar": limit} if limit else {})
    if stops:
        with pytest.raises(distclass.DistclassError, match="Nothing was published"):
            distclass.predict(screening, table, tmp_path / "out", **how)
    else:
        assert distclass.predict(screening, table, tmp_path / "out", **how)["unfamiliar"] == blank


def test_gaps_that_training_had_mark_no_row_but_far_more_of_them_stop_predict(trained, client, tmp_path):
    def with_gaps(table, every):
        return table.assign(glucose=table["glucose"].mask(np.arange(len(table)) % 10 < every))

    assert share(trained(with_gaps(ward(), 1))(with_gaps(NEW, 1))) == 0
    assert (
        distclass.predict(tmp_path / "model", with_gaps(NEW, 2), tmp_path / "calm", client=client)["rows"]
        == 500
    )
    for every in (6, 10):
        with pytest.raises(distclass.DistclassError, match="'glucose' is missing or unseen far more often"):
            distclass.predict(tmp_path / "model", with_gaps(NEW, every), tmp_path / "out", client=client)


def skewed(rows, seed, each=1):
    """`crp` has a long tail, and is much the same in the rows of one patient."""
    random, patient = np.random.default_rng(seed), np.arange(rows) // each
    ill = (random.random(rows) < 0.3)[patient]
    crp = np.exp(1.2 * (random.normal(size=rows)[patient] + 1.5 * ill) + random.normal(0, 0.05, rows))
    return pd.DataFrame({"group": patient, "crp": crp, "age": random.normal(60, 9, rows), "label": ill})


@pytest.mark.parametrize(("factor", "reason"), [(18, "larger"), (1 / 18, "smaller")])
def test_a_column_with_a_long_tail_stops_predict_in_another_unit(trained, client, tmp_path, factor, reason):
    trained(skewed(1000, 0))
    new, how = skewed(500, 1).drop(columns="group"), {"overwrite": True, "client": client}
    for calm in (
        new,
        new[new["label"]],
        new[~new["label"]],
        new.assign(crp=1.5 * new["crp"], age=new["age"] + 15),
    ):
        distclass.predict(tmp_path / "model", calm, tmp_path / "out", **how)
    with pytest.raises(distclass.DistclassError, match=f"'crp' is far {reason} than in training"):
        distclass.predict(tmp_path / "model", new.assign(crp=factor * new["crp"]), tmp_path / "out", **how)


def test_many_rows_of_one_extreme_patient_are_no_change_of_unit(trained, client, tmp_path):
    table = skewed(4000, 0, each=40)
    trained(table)
    one = table[table["group"] == table["group"][table["crp"].idxmax()]].drop(columns=["group", "label"])
    assert distclass.predict(tmp_path / "model", one, tmp_path / "out", client=client)["rows"] == 40


def test_a_rule_keeps_its_sensitivity_though_training_had_a_few_gaps(trained):
    def with_gaps(table, every):
        return table.assign(glucose=table["glucose"].mask(np.arange(len(table)) % every == 0))

    score, new = trained(with_gaps(ward(4000), 40), positive="ill", sensitivity=0.95), ward(6000, seed=2)
    calls = score(with_gaps(new, 5))["decision"][new["label"] == "ill"]
    assert (calls != "well").mean() == pytest.approx(0.95, abs=0.02)


def test_the_strong_column_of_a_tiny_table_counts(trained):
    assert share(trained(ward(24), drop=["smoker", "colour"])(FAULTS["'glucose' is missing"])) == 1


def test_a_few_typing_errors_and_gaps_in_training_hide_nothing(trained):
    table = ward()
    table.loc[[3, 4], "glucose"], table.loc[[5, 6], "glucose"] = [550, 99], np.nan
    score = trained(table)
    assert [share(score(each)) for each in list(FAULTS.values())[:2]] == [1, 1]


def test_the_extreme_values_of_a_rare_class_are_familiar(trained):
    def with_rare(table):
        is_rare = np.arange(len(table)) % 250 == 0
        return table.assign(
            glucose=table["glucose"] + 60 * is_rare, label=table["label"].mask(is_rare, "coma")
        )

    found = trained(with_rare(ward(5000)))(with_rare(NEW))
    assert (share(found), list(found["label"][::250])) == (0, ["coma", "coma"])


def test_new_values_of_a_column_that_always_has_some_are_familiar(trained):
    def with_towns(table, seed):
        towns = np.random.default_rng(seed).zipf(1.6, len(table))
        return table.assign(
            town=[
                f"{'north' if ill else 'south'} {n}"
                for ill, n in zip(table["label"] == "ill", towns, strict=True)
            ]
        )

    old, new = with_towns(ward(), 0), with_towns(NEW, 1)
    assert (~new["town"].isin(old["town"])).mean() > 0.02
    assert share(trained(old, categorical="town")(new)) == 0


def test_a_column_that_matters_only_with_another_counts(trained):
    (X, y), (new, _) = checkerboard(600, 2), checkerboard(100, 2, seed=1)
    X, new = (each @ np.linalg.inv([[0.8, 0.6], [-0.6, 0.8]]) for each in (X, new))
    score = trained(X, "knn", y=y, settings={"knn.metric": "euclidean"})
    assert (share(score(new)), share(score(new * [np.nan, 1]))) == (0, 1)


def test_in_a_wide_table_one_weak_column_does_not_count_and_many_do(trained):
    random, y = np.random.default_rng(0), np.arange(400) % 2
    X = random.normal(size=(400, 300)) + 0.5 * y[:, None]
    score, new = trained(X[:300], y=y[:300]), X[300:]
    one, many = (np.where(np.arange(300) < count, np.nan, new) for count in (1, 250))
    assert [share(score(each)) for each in (new, one, many, 3 * new)] == [0, 0, 1, 1]


def test_another_letter_case_is_the_same_category_where_only_one_fits(trained):
    score = trained(ward())
    pd.testing.assert_frame_equal(score(NEW.assign(smoker=NEW["smoker"].str.upper())), score(NEW))
    twins = {"Täglich": "Aa", "Früher": "aa"}
    score = trained(ward().replace({"smoker": twins}))
    assert share(score(NEW.replace({"smoker": twins}))) == 0
    assert set(score(NEW.assign(smoker="AA"))["unfamiliar"]) == {"'smoker' has the unseen category 'AA'"}


def test_a_row_gives_all_its_reasons_whatever_the_blocks(screening, client):
    table = NEW[:6].assign(
        glucose=[None, 99, 6, 99, None, 6], smoker=["Früher", "x", "y", None, "x", "Früher"]
    )
    expected = [
        "'glucose' is missing",
        "'glucose' is far above its training values; 'smoker' has the unseen category 'x'",
        "'smoker' has the unseen category 'y'",
        "'glucose' is far above its training values; 'smoker' is missing",
        "'glucose' is missing; 'smoker' has the unseen category 'x'",
        "",
    ]
    for rows in (1, 4, 6):
        found = distclass.load_model(screening).predict_frame(
            table, client=client, settings={"chunk_rows": rows}
        )
        assert list(found["unfamiliar"].fillna("")) == expected


@pytest.mark.parametrize(("rule", "expected"), [("mean", "abd"), ("max", "abcd")])
def test_a_group_is_reviewed_if_many_of_its_rows_are_unfamiliar_or_the_one_that_decides(
    screening, client, tmp_path, rule, expected
):
    glucose = {
        "a": [None],
        "b": [5, None],
        "c": [5] * 19 + [99],
        "d": [9, 0.1],
        "e": [9] * 19 + [None],
        "f": [5],
    }
    table = pd.DataFrame(
        [(key, each) for key, own in glucose.items() for each in own], columns=["group", "glucose"]
    )
    table = table.assign(smoker="Früher", noise=50, colour="red")
    distclass.predict(screening, table, tmp_path / "out", per_group=rule, client=client)
    in_memory = distclass.load_model(screening).predict_frame(table, per_group=rule, client=client)
    for found in (read(tmp_path / "out"), in_memory):
        assert set(found["group"][found["group_decision"] == "review"]) == set(expected)


@pytest.mark.slow
def test_pictures_of_another_kind_are_unfamiliar(trained, tmp_path):
    def draw(folder, count, picture):
        for number in range(count):
            (file := tmp_path / folder / "ab"[number % 2] / f"{number}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(picture(number).clip(0, 255).astype(np.uint8)).save(file)
        return tmp_path / folder

    def speckle(number):
        return random.normal(random.uniform(90, 130) + 30 * (number % 2), random.uniform(15, 30), (48, 48))

    def stripes(number):
        return (
            120 + 100 * np.sin(np.arange(48) / random.uniform(1, 4))[:, None] + random.normal(0, 2, (48, 48))
        )

    random = np.random.default_rng(0)
    score = trained(draw("train", 80, speckle))
    assert share(score(draw("like", 50, speckle))) <= 0.02
    assert set(score(draw("other", 20, stripes))["unfamiliar"]) == {
        "the picture is far from all that were learnt"
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["credit_g", "heart_cleveland", "radiomics_lgg", "spambase", "thyroid_sick"])
def test_few_held_out_rows_of_real_tables_are_unfamiliar(shared_data, client, no_report, tmp_path, name):
    distclass.evaluate(
        shared_data / f"tables/{name}.csv.gz", tmp_path / "out", members="nb", outer_folds=3, client=client
    )
    assert share(distclass.read(tmp_path / "out")) < 0.02
