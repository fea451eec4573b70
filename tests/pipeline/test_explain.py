"""`explain`, and `--explain` of an evaluation. Effects are held to what `predict` gives for the changed case."""

import json
import os
import re
import shutil
import tarfile
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.linear_model import LogisticRegression

import distclass
from distclass.cli.commands import cli
from tests.images.networks import tiny_dinov2
from tests.images.volumes import write_nifti
from tests.samples import blobs, cases
from tests.views.scans import Fussy, Logged, predicted, write_scans

slow = pytest.mark.slow
BOX = ["left", "top", "right", "bottom"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explained(model, data, **options):
    return pd.read_parquet(distclass.explain(model, data, "why", overwrite=True, **options)["explanations"])


def log_odds(answers, label, prefix=""):
    share = answers[f"{prefix}p_{label}"].to_numpy()
    return np.log(share / (1 - share))


def page():
    return Path("why/cases.html").read_text()


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def noise(seed, shape=(56, 56)):
    return np.random.default_rng(seed).normal(100, 20, shape).clip(0, 255)


def write_marked(folder, count, seed=0, shape=(56, 56), every=2):
    """Gives the box of each mark, as shares, by id."""
    random, boxes = np.random.default_rng(seed), {}
    for row in range(count):
        pixels, side = noise([seed, row], shape), np.array(shape) // 6
        name = f"{'plain' if row % every else 'marked'}/{row:03}.png"
        if not row % every:
            top, left = corner = random.integers(0, shape - side + 1)
            pixels[top : top + side[0], left : left + side[1]] = 255
            boxes[name] = [*(corner / shape)[::-1], *((corner + side) / shape)[::-1]]
        save(Path(folder, name), pixels)
    return boxes


def touching(found, boxes):
    best = found.loc[found.groupby("id")["effect"].idxmax()]
    marks, squares = np.array([boxes[name] for name in best["id"]]), best[BOX].to_numpy()
    return ((squares[:, :2] < marks[:, 2:]) & (squares[:, 2:] > marks[:, :2])).all(axis=1).mean()


def test_a_logistic_models_effects_are_coefficient_times_deviation():
    X, y = blobs(400, 4, classes=2, spread=0.5)
    table = pd.DataFrame(X * [1, 10, 0.1, 3] + 5, columns=list("abcd"))
    settings = {"logistic.C": 1, "logistic.penalty": "ridge"}
    weight = distclass.train(table, "model", y=y, members="logistic", settings=settings)["members"][
        "logistic"
    ]["weight"]
    found = explained("model", table, limit=50).pivot(index="id", columns="part", values="effect")
    standard = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
    peer = LogisticRegression(tol=1e-9).fit(standard, y)
    sign = np.where(distclass.load_model("model").predict(table[:50]) == 1, 1, -1)[:, None]
    odds, terms = peer.decision_function(standard[:50])[:, None], peer.coef_ * standard[:50]

    def floored(odds):
        share = 0.99 / (1 + np.exp(-odds)) + 0.005
        return np.log(share / (1 - share))

    np.testing.assert_allclose(found, sign * weight * (floored(odds) - floored(odds - terms)), atol=5e-3)
    assert np.corrcoef(found.to_numpy().ravel(), (sign * terms).ravel())[0, 1] > 0.99


def test_each_effect_is_what_predict_gives_with_the_mean_or_no_category(cases_model):
    new, means = cases(12, seed=1), cases().mean(numeric_only=True)
    found = explained(cases_model, new[new.columns[::-1]]).set_index(["part", "id"]).sort_index()
    whole = predicted(cases_model, new, "out")
    assert set(found.index.levels[0]) == {"size", "density", "age", "shape"}
    assert found[BOX].isna().all(axis=None)
    for column, own in found.groupby("part"):
        changed = new.assign(**{column: new[column].mask(new[column].notna(), means.get(column))})
        without = predicted(cases_model, changed, "out", max_unfamiliar=False)
        falls = {label: log_odds(whole, label) - log_odds(without, label) for label in "abc"}
        assert own["label"].tolist() == whole["label"].tolist()
        np.testing.assert_allclose(
            own["effect"], [falls[label][at] for at, label in enumerate(own["label"])], atol=1e-6
        )


@slow
def test_where_and_limit_choose_the_cases_and_the_command_says_how_many(cases_model):
    cases(60, seed=1).to_csv("new.csv", index=False)
    assert explained(cases_model, "new.csv")["id"].unique().tolist() == [f"{row:04}" for row in range(20)]
    done = CliRunner().invoke(cli, f"explain {cases_model} new.csv two --where label=c --limit 2".split())
    assert "Explained the first 2 of 20 cases, 0 failed" in done.stdout
    assert pd.read_parquet("two/explanations.parquet")["id"].unique().tolist() == ["0002", "0005"]
    with pytest.warns(distclass.DistclassWarning, match="no row that meets"):
        assert explained(cases_model, "new.csv", where="age>99").empty


@slow
def test_only_an_explanation_is_overwritten(cases_model):
    explained(cases_model, cases(2))
    with pytest.raises(distclass.InputError, match="overwrite"):
        distclass.explain(cases_model, cases(2), "why")
    Path("why/mine.txt").write_text("kept")
    with pytest.raises(distclass.InputError):
        explained(cases_model, cases(2))
    assert Path("why/mine.txt").exists()


@slow
def test_a_row_without_an_answer_is_listed_and_costs_no_other(cases_model):
    new = cases(4, seed=1)
    new.loc[1, ["size", "density", "age", "shape"]], new.loc[2, "age"] = None, np.inf
    with pytest.warns(distclass.DistclassWarning, match="2 of the 4 cases"):
        assert explained(cases_model, new)["id"].unique().tolist() == ["0000", "0003"]
    assert "no value for any" in page()
    assert "too large" in page()


@slow
def test_an_unfamiliar_case_is_marked_as_predict_marks_it(cases_model):
    new = cases(4, seed=1)
    new.loc[1, "age"], new.loc[2, "shape"] = 1e4, "square"
    with pytest.warns(distclass.DistclassWarning):
        found = explained(cases_model, new).groupby("id")["unfamiliar"].first()
    expected = predicted(cases_model, new, "out")["unfamiliar"]
    assert found.fillna("").tolist() == expected.fillna("").tolist()
    assert page().count("so doubt the answer") == expected.count() >= 1


@slow
def test_pictures_that_share_an_id_and_a_version_are_told_apart():
    paths = [f"{row}.bmp" for row in range(40)]
    for row, path in enumerate(paths):
        save(path, noise(row, (8, 8)) + 60 * (row % 4 == 0))
        os.utime(path, (0, 0))
    table = pd.DataFrame({"path": paths, "pair": np.arange(40) // 2, "label": np.arange(40) % 4 < 2})
    table.to_csv("learnt.csv", index=False)
    table.assign(id=table["pair"]).to_csv("new.csv", index=False)
    how = {"extractor": "pixels", "members": "logistic", "overwrite": True}
    how["settings"] = {"pixels.size": 1, "images.column": "path"}
    for case, parts in [("pair", 2), (None, 49)]:
        distclass.train("learnt.csv", "model", case=case, **how)
        assert len(explained("model", "new.csv", limit=4)) == 4 * parts
        answers = predicted("model", "new.csv", "out")[:4]
        shown = [f"{row.label}, {row.confidence:.1%}" for row in answers.itertuples()]
        assert re.findall("<span>(.*)</span></h3>", page()) == shown


@slow
def test_many_columns_are_explained_by_family():
    X, y = blobs(120, 150, classes=2, spread=0)
    X[:, 50:100] += y[:, None]
    table = pd.DataFrame(X, columns=[f"{stem}_{n}" for stem in ("shape", "grey", "edge") for n in range(50)])
    distclass.train(table, "model", y=y, members="logistic")
    found = explained("model", table)
    assert set(found["part"]) == {"shape*", "grey*", "edge*"}
    assert set(found.groupby("id")["part"].first()) == {"grey*"}


@slow
def test_each_target_is_explained_by_its_own_column():
    table = pd.DataFrame(np.random.default_rng(0).choice([-1, 1], (200, 2)) * 3.0, columns=["u", "v"])
    table = table.assign(first=table["u"] > 0, second=np.where(table["v"] > 0, "x", "y"))
    table[["u", "v"]] += np.random.default_rng(1).normal(size=(200, 2))
    distclass.train(table, "model", targets="first,second", members="nb")
    found = explained("model", table).groupby(["target", "id"]).first()
    assert found.groupby("target")["part"].agg(set).to_dict() == {"first": {"u"}, "second": {"v"}}
    assert found.loc["second", "label"].tolist() == table["second"][:20].tolist()


@slow
def test_users_text_stays_text():
    nasty = '"><script>alert(1)</script>{{ 7*7 }}'
    table = cases(60).rename(columns={"age": f"age{nasty}"}).replace({"round": nasty, "a": f"a{nasty}"})
    table["id"] += nasty
    distclass.train(table, "model", members="nb")
    explained("model", table)
    assert "<script" not in page()
    assert all(f"{start}{nasty}" in unescape(page()) for start in ("0003", "age", "a", ">"))
    assert "it does not\nshow where a disease lies" in page()


@slow
@pytest.mark.parametrize("shape", [(56, 56), (40, 90)])
def test_the_square_of_the_greatest_effect_touches_a_planted_mark(shape, two_workers):
    write_marked("learnt", 200, shape=shape)
    boxes = write_marked("new", 20, seed=1, shape=shape, every=1)
    distclass.train("learnt", "model", extractor="pixels", settings={"pixels.size": 14})
    found = explained("model", "new", client=two_workers)
    assert found.groupby("id").size().tolist() == [49] * 20
    assert touching(found, boxes) >= 0.9
    assert page().count('class="greatest"') == 20


@slow
def test_a_networks_map_finds_the_mark_too():
    write_marked("learnt", 200)
    boxes = write_marked("new", 20, seed=1, every=1)
    settings = {"dinov2.model": tiny_dinov2("network"), "dinov2.size": 70}
    distclass.train("learnt", "model", extractor="dinov2", settings=settings)
    shutil.rmtree("network")
    assert touching(explained("model", "new"), boxes) >= 0.9


@slow
def test_a_map_measures_fifty_pictures_and_no_other_case_is_measured_in_a_folder_or_a_shard(tmp_path):
    write_scans(tmp_path, rows=30)
    extractor = Logged(log=tmp_path / "log")
    distclass.train("images", "model", extractor=extractor, label_file="sheet.csv", members="nb")
    with tarfile.open("shard.tar", "w") as tar:
        tar.add("images")
    found = []
    for data in ("images", "shard.tar"):
        Path("log").write_text("")
        found.append(explained("model", data, extractor=extractor, limit=2))
        assert len(Path("log").read_text().split()) == 2 * 50
    pd.testing.assert_frame_equal(*(each.drop(columns="id") for each in found))


@slow
def test_a_square_is_covered_in_every_view_and_columns_stand_beside_the_map(tmp_path):
    sheet, extractors = write_scans(tmp_path), [Logged(), Fussy()]
    how = {"extractor": extractors, "label_file": "sheet.csv"}
    distclass.train("images", "model", with_="age,sex", members="nb", **how)
    found = explained("model", "images", limit=1, **how).set_index("part")
    whole, label = predicted("model", "images", "out", **how)[:1], found["label"].iloc[0]
    assert len(found) == 49 + 2
    sheet.assign(age=sheet["age"].mean()).to_csv("sheet.csv", index=False)
    without = predicted("model", "images", "out", **how)[:1]
    assert found.loc["age", "effect"] == pytest.approx(
        (log_odds(whole, label) - log_odds(without, label))[0], abs=1e-4
    )
    sheet.to_csv("sheet.csv", index=False)
    assert found.loc["square 4,3", BOX].tolist() == [0.25, 0.375, 0.5, 0.625]
    pixels = np.array(Image.open("images/00.png")) / 255
    ring = pixels[2:6, 1:5]
    pixels[3:5, 2:4] = np.median([*ring[0], *ring[-1], *ring[:, 0], *ring[:, -1]])
    Image.fromarray((pixels * 65535).round().astype(np.uint16)).save("images/00.png")
    without = predicted("model", "images", "out", **how)[:1]
    fall = (log_odds(whole, label) - log_odds(without, label))[0]
    assert found.loc["square 4,3", "effect"] == pytest.approx(fall, abs=5e-4)
    assert abs(fall) > 0.005


@slow
def test_a_store_finds_its_pictures_and_without_them_explains_families():
    write_marked("images", 40)
    distclass.ingest("images", "store")
    distclass.train("store", "model", members="nb", drop="*lbp*")
    pd.testing.assert_frame_equal(explained("model", "store", limit=3), explained("model", "images", limit=3))
    save("images/marked/002.png", noise(0))
    with pytest.warns(distclass.DistclassWarning, match="1 of the 3 cases"):
        assert explained("model", "store", limit=3)["id"].nunique() == 2
    assert "has changed" in page()
    shutil.rmtree("images")
    with pytest.warns(distclass.DistclassWarning, match="Families"):
        found = explained("model", "store", limit=3)
    assert found["part"].nunique() > 2
    assert found[BOX].isna().all(axis=None)


@slow
def test_a_damaged_or_tiny_picture_costs_no_other():
    write_marked("images", 40)
    distclass.train("images", "model", extractor="pixels", members="nb")
    save("new/a.png", noise(0, (1, 3)))
    Path("new/b.png").write_bytes(Path("images/plain/001.png").read_bytes()[:200])
    save("new/c.png", noise(0, (30, 20, 3)))
    with pytest.warns(distclass.DistclassWarning, match="1 of the 3 cases"):
        found = explained("model", "new")
    assert found.groupby("id")["effect"].count().to_dict() == {"a.png": 49, "c.png": 49}
    assert re.search(r"b\.png: <span>no explanation</span></h3>\s*<p[^>]*>[^<]*\[image\]", page())


@slow
def test_a_picture_of_a_case_is_left_out_and_a_lone_one_gets_a_map():
    for case in range(40):
        for view in range(3):
            bright = 60 * (case % 2 == 0 and view == case % 3)
            save(
                f"images/{'well' if case % 2 else 'ill'}/c{case:02}_{view}.png",
                noise([case, view], (8, 8)) + bright,
            )
    distclass.train("images", "model", case_pattern=r"c\d+", extractor="pixels", members="logistic")
    found = explained("model", "images", limit=6)
    assert found.groupby("id")["part"].first().tolist() == [
        f"ill/c{n:02}_{n % 3}.png" for n in range(0, 12, 2)
    ]
    assert page().count('class="piece"') == len(found) == 18
    whole = predicted("model", "images", "out").loc[["c00"]]
    Path("images/ill/c00_1.png").unlink()
    fall = log_odds(whole, "ill") - log_odds(predicted("model", "images", "out").loc[["c00"]], "ill")
    assert found.set_index("part").loc["ill/c00_1.png", "effect"] == pytest.approx(fall[0], abs=1e-4)
    assert len(explained("model", "images/ill/c00_0.png")) == 49


@slow
def test_the_slice_that_shows_the_class_has_the_greatest_effect():
    for case in range(30):
        values = noise(case, (6, 16, 16))
        values[case % 6, 4:12, 4:12] += 150 * (case < 15)
        Path(folder := f"scans/{'ill' if case < 15 else 'well'}").mkdir(parents=True, exist_ok=True)
        write_nifti(Path(f"{folder}/{case:02}.nii"), values.astype(np.int16))
    distclass.train("scans", "model", extractor="pixels", members="logistic", settings={"pixels.size": 4})
    distclass.train(
        "scans", "few", extractor="pixels", members="nb", settings={"pixels.size": 4, "images.slices": 2}
    )
    assert set(explained("few", "scans", limit=1)["part"]) == {"slice 2 of 6", "slice 5 of 6"}
    found = explained("model", "scans", limit=6)
    assert len(found) == 36
    assert found.groupby("id")["part"].first().tolist() == [f"slice {n} of 6" for n in range(1, 7)]


@slow
def test_an_evaluation_explains_its_worst_mistakes_on_request():
    write_marked("images", 60)
    Path("images/marked/000.png").rename("images/plain/000.png")
    how = {"extractor": "pixels", "members": "logistic", "outer_folds": 3, "overwrite": True}
    how["settings"] = {"pixels.size": 4}
    distclass.evaluate("images", "why", **how)
    assert "rest on" not in page()
    distclass.evaluate("images", "why", explain=True, **how)
    worst = pd.read_csv("why/doubtful.csv")[:12]
    shown = dict(re.findall(r"<h3>(.*): <span>(.*)</span>", page()))
    assert shown == {row.id: f"{row.label}, {row.confidence:.1%}" for row in worst.itertuples()}
    assert "plain/000.png" in shown
    assert page().count('class="heat"') == len(worst)
    assert "000.png" not in Path("why/report.html").read_text()
    with pytest.warns(distclass.DistclassWarning, match="Families"):
        distclass.evaluate("images", "why", explain=True, no_thumbnails=True, **how)
    assert "image/jpeg" not in page()
    distclass.ingest("images", "store", extractor="pixels", settings=how["settings"])
    os.utime("images/plain/000.png", (0, 0))
    distclass.evaluate("store", "why", explain=True, repeats=2, **how)
    assert "plain/000.png: <span>no explanation" in page()
    assert page().count("<h3>") == (pd.read_csv("why/doubtful.csv")[:12]["wrong_in_repeats"] == 2).sum()


@slow
def test_a_validation_explains_as_the_verb_does(cases_model):
    new = cases(60, seed=1)
    distclass.validate(cases_model, new, "report", explain=True)
    worst = pd.read_csv("report/doubtful.csv", dtype=str)["id"]
    explained(cases_model, new[new["id"].isin(worst[:12])])
    report = Path("report/cases.html").read_text()
    assert report.count("Its true class is") == len(worst[:12])
    own, others = (
        sorted(re.findall(r'(?s)<section class="answer">.*?</section>', text))
        for text in (re.sub('<p class="muted">Its true class is [abc].</p>', "", report), page())
    )
    assert own == others != []
    assert json.loads(Path("report/metrics.json").read_text())["rows"] == 60
