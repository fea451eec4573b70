"""No figure rests on a row that the model was trained on, or on a row of its patients."""

import pandas as pd
import pytest

import distclass
from benchmarks.honesty import LAYOUTS, noise
from distclass import InputError
from tests.inputs.archives.pictures import SMALL, write_classes, write_png
from tests.samples import clinic, read

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::distclass.DistclassWarning"),
]
OLD, NEW = (
    clinic(120, seed, prefix).rename(columns={"group": "patient"}) for seed, prefix in [(0, "P"), (1, "Q")]
)
# Ten training rows, and twenty new rows of training patients
MIXED = pd.concat([OLD[:10], NEW[:20].assign(patient=OLD["patient"][40:60].str.lower().tolist()), NEW[20:]])
MIXED = MIXED.drop(columns="id").reset_index(drop=True)
HOW = {"members": "knn", "drop": ["sex", "age", "site"], "positive": "ill"}


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    return distclass.train(OLD, tmp_path_factory.mktemp("known") / "model", client=client, **HOW)["model"]


@pytest.fixture
def figures(model, client, tmp_path):
    """Gives the rows that a verb knew, its accuracy and its predictions."""

    def run(verb, data, model=model, **options):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        if verb == "run":
            if isinstance(data, pd.DataFrame):
                data.to_csv(data := tmp_path / "new.csv", index=False)
            keys = "".join(
                f"{key} = {'true' if value is True else repr(str(value))}\n" for key, value in options.items()
            )
            (tmp_path / "job.toml").write_text(
                f"[predict]\nmodel='{model}'\ndata='{data}'\noutput='{out}'\n{keys}"
            )
            result = distclass.run(tmp_path / "job.toml", client=client)
        elif verb == "evaluate":
            result = distclass.evaluate(OLD, out, test=data, client=client, **HOW, **options)
        else:
            result = getattr(distclass, verb)(model, data, out, client=client, **options)
        accuracy, folder = (
            result.get("fused", result)["accuracy"],
            result.get("predictions", out / "predictions"),
        )
        assert [distclass.inspect(folder)[key] for key in ("known", "accuracy")] == [
            result["known"],
            accuracy,
        ]
        return result["known"], accuracy, read(folder)

    return run


@pytest.mark.parametrize("verb", ["predict", "run", "validate", "evaluate"])
def test_every_row_is_scored_and_only_new_patients_count(verb, figures):
    for options, known in [({}, 30), ({"other_patients": True}, 10)]:
        found, accuracy, table = figures(verb, MIXED, **options)
        assert (found, table["label"].count(), table["group"].count()) == (known, 130, 0)
        assert accuracy == pytest.approx((table["label"] == table["truth"])[known:].mean())


@pytest.mark.parametrize("verb", ["validate", "evaluate"])
def test_ungrouped_knows_rows_and_given_groups_but_no_other_patients(verb, figures):
    assert figures(verb, MIXED, ungrouped=True)[0] == 10
    assert figures(verb, MIXED, ungrouped=True, group="patient")[0] == 30


@pytest.mark.parametrize("verb", ["predict", "run", "validate", "evaluate"])
def test_with_no_row_left_there_is_no_figure(verb, figures):
    if verb in ("predict", "run"):
        assert figures(verb, OLD)[:2] == (120, None)
    else:
        with pytest.raises(InputError, match=r"120 of the 120 .* no row left"):
            figures(verb, OLD)
        with pytest.raises(InputError, match="--other-patients"):
            figures(verb, NEW.assign(patient=OLD["patient"]))


@pytest.mark.parametrize("verb", ["predict", "validate"])
def test_a_group_with_a_known_row_gets_a_verdict_that_does_not_count(verb, model, client, tmp_path):
    data = pd.concat([OLD[:1].assign(patient="Q0"), NEW], ignore_index=True)
    found = getattr(distclass, verb)(model, data, tmp_path / "out", per_group="mean", client=client)[
        "per_group"
    ]
    verdicts = distclass.read(tmp_path / "out")[3::2]
    assert found.get("fused", found)["accuracy"] == pytest.approx(
        (verdicts["group_label"] == verdicts["truth"]).mean()
    )
    assert found.get("labelled", found["groups"]) == 59


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "copies"])
def test_patients_are_known_again_however_they_were_found(layout, figures, client, tmp_path):
    (patients, labels, features), other = noise(0), noise(1)[2]
    data, options = LAYOUTS[layout](tmp_path / "old", patients, labels, features)
    distclass.train(data, tmp_path / "model", members="nb", client=client, **options)
    data, options = LAYOUTS[layout](tmp_path / "new", patients + 18, labels, other)
    options = {key: value for key, value in options.items() if key not in ("extractor", "settings")}
    known = {figures(verb, data, tmp_path / "model", **options)[0] for verb in ("predict", "validate", "run")}
    # Six patients of four rows are shared. Of the 18 others, one may match the model's short hashes by chance.
    assert known in ({24}, {28})


def test_a_folder_beside_the_classes_is_a_label_in_any_letter_case(figures, client, tmp_path):
    distclass.train(
        write_classes(tmp_path / "train"), tmp_path / "model", members="nb", client=client, **SMALL
    )
    for name, grey in [
        ("dark", 30),
        ("Light", 130),
        ("grey", 31),
        ("2026/03", 32),
        ("2026-04", 33),
        ("unlabelled", 34),
    ]:
        write_png(tmp_path / "test" / name / "1.png", grey)
    _, accuracy, table = figures("predict", tmp_path / "test", tmp_path / "model")
    assert (accuracy, table["truth"].fillna("").tolist()) == (
        pytest.approx(2 / 3),
        ["", "", "light", "dark", "grey", ""],
    )
