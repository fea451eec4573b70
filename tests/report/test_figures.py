from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from distclass.evaluation.calibration import claims
from distclass.evaluation.curves import Curve, calibration_bins
from distclass.evaluation.labelled import Answer, LabelledPredictions
from distclass.report import curves, figures, wording
from distclass.report.grids import grid_figures
from tests.samples import run_python

HOSTILE = ["<script>alert(1)</script", "$x^$", "$\\alpha$", "_hidden & 密度"]


def texts(image):
    svg = ElementTree.fromstring(image.content)
    assert not [element for element in svg.iter() if element.tag.endswith("script")]
    return [element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_labels_stay_text_in_figures_whatever_the_users_style():
    with matplotlib.rc_context({"text.usetex": True}):
        in_matrix = texts(figures.confusion(np.eye(5).tolist(), [*HOSTILE, "nul\0"]))
        in_legend = texts(
            curves.roc_of_classes(dict.fromkeys(range(4), Curve([0, 0, 1], [0, 1, 1])), HOSTILE, {})
        )
        assert matplotlib.rcParams["text.usetex"]
    assert [in_matrix.count(name) for name in HOSTILE] == [2] * 4
    assert {f"{name} (1.000)" for name in HOSTILE} <= set(in_legend)


def test_long_labels_are_shortened_and_stay_distinct():
    names = [f"{'long ' * 20}{middle}{' tail' * 20}" for middle in "ab"]
    labels = {text for text in texts(figures.confusion([[1, 0], [0, 1]], names)) if "long" in text}
    assert len(labels) == 2
    assert max(map(len, labels)) < 30


def test_what_cannot_be_drawn_is_left_out():
    assert figures.confusion(np.eye(100).tolist(), list(map(str, range(100)))) is None


def test_thin_calibration_bins_join_a_neighbour():
    stated = np.repeat([0.05, 0.45, 0.55, 1.0], [40, 5, 15, 2])
    assert calibration_bins(stated, 15).tolist() == [0] * 40 + [1] * 22


def test_a_large_grid_is_cut_around_its_best_and_a_single_setting_is_not_drawn():
    scores = dict.fromkeys(range(1, 100), 0.5) | {70: 0.875, 71: None}
    grid = [
        {"params": {"kernel": "linear", "C": float(cost)}, "cv_accuracy": s} for cost, s in scores.items()
    ]
    [(image, has_unconverged, has_untried)] = grid_figures({"svm": {"grid": grid}, "nb": {"grid": grid[:1]}})
    assert {"svm, linear kernel", "70", "87.5", "–"} <= set(texts(image))
    assert "1" not in texts(image)
    assert (has_unconverged, has_untried) == (True, False)


def test_a_setting_that_was_never_tried_is_no_dash():
    tried = [(1, 0.1), (10, 0.1), (1, 0.2)]
    grid = [{"params": {"C": cost, "gamma": gamma}, "cv_accuracy": 0.5} for cost, gamma in tried]
    [(image, has_unconverged, has_untried)] = grid_figures({"svm": {"grid": grid}})
    assert "–" not in texts(image)
    assert (has_unconverged, has_untried) == (False, True)


@pytest.mark.parametrize(
    ("interval", "words"),
    [
        ([0.01, 0.2], "clearly better than"),
        ([0, 0.2], "not clearly different"),
        ([-0.2, -0.01], "clearly worse"),
    ],
)
def test_the_verdict_claims_only_what_the_interval_shows(interval, words):
    entry = {"accuracy": 0.5, "label": "a", "intervals": {"accuracy": None}}
    entry["fused_minus"] = {"accuracy": 0.1, "intervals": {"accuracy": interval}}
    result = {
        "class_weight": "none",
        "positive": None,
        "sites": None,
        "method": "test set",
        "fused": entry,
        "baseline": entry,
        "members": {"knn": entry, "nb": entry},
    }
    _, on_baseline, on_member = wording.verdict(result)
    assert f"is {words}" in on_baseline and f"is {words}" in on_member


@pytest.mark.slow
def test_matplotlib_is_imported_only_to_draw_and_pyplot_never():
    script = (
        "import sys, distclass.pipeline.evaluate, distclass.cli.summaries\n"
        "print('matplotlib' in sys.modules)\n"
        "distclass.report.figures.confusion([[1, 0], [0, 1]], ['a', 'b'])\n"
        "print('matplotlib' in sys.modules, 'matplotlib.pyplot' in sys.modules)"
    )
    assert run_python("-c", script).stdout.split() == ["False", "True", "False"]


def test_calibration_follows_the_decided_labels_not_the_likeliest():
    answer = Answer(np.array([1, 1]), np.array([[0.7, 0.3, 0], [0.6, 0.4, 0]]))
    rows = np.arange(2)
    labelled = LabelledPredictions(
        list("abc"), 3, None, False, rows, np.array([1, 0]), rows, {"fused": [answer]}
    )
    assert [each.tolist() for each in claims(labelled)] == [[0.3, 0.4], [True, False]]
