"""Accuracy on the classic benchmarks' own test rows, and the figures that libsvm's authors published."""

import pandas as pd
import pytest

import distclass
from tests.samples import read


def split(shared_data, name):
    if name == "letter":
        table = pd.read_csv(shared_data / "letter" / "letter.csv")
        return table[:16_000], table[16_000:]
    if name == "svmguide1":
        return shared_data / "svmguide" / "svmguide1", shared_data / "svmguide" / "svmguide1.t"
    return shared_data / name / "train.csv", shared_data / name / "test.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least"), [("satimage", 0.910), ("letter", 0.973), ("pendigits", 0.976), ("svmguide1", 0.964)]
)
def test_defaults_reach_the_known_accuracy(name, least, shared_data, client, tmp_path):
    training, test = split(shared_data, name)
    distclass.train(training, tmp_path / "model", client=client)
    accuracy = distclass.predict(tmp_path / "model", test, tmp_path / "out", client=client)["accuracy"]
    print(f"{name}: {accuracy:.2%}")
    assert accuracy >= least


@pytest.mark.parametrize(
    ("name", "scale", "cost", "gamma", "published"),
    [
        ("satimage", "minmax", 16, 1, 91.3),
        ("svmguide1", "none", 1, 0.25, 66.925),
        ("svmguide1", "minmax", 2, 2, 96.875),
    ],
)
@pytest.mark.slow
def test_the_svm_reproduces_published_figures(
    name, scale, cost, gamma, published, shared_data, client, tmp_path
):
    training, test = split(shared_data, name)
    settings = {"scale": scale, "svm.C": cost, "svm.gamma": gamma}
    distclass.train(training, tmp_path / "model", members="svm", settings=settings, client=client)
    distclass.predict(tmp_path / "model", test, tmp_path / "out", client=client)
    table = read(tmp_path / "out")
    percent = 100 * (table["svm_label"] == table["truth"]).mean()
    print(f"{name}, {settings}: {percent:.3f}%")
    assert percent == pytest.approx(published, abs=0.1)
