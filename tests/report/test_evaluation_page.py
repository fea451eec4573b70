"""report.html as a browser shows it."""

import re

import numpy as np
import pandas as pd
import pytest

from distclass.pipeline.evaluate import evaluate
from tests.samples import QUICK, blobs, read

pytestmark = pytest.mark.slow
HOSTILE = [
    "<script>document.title = 'run'</script>",
    '"><img src=x onerror=alert(1)>',
    "$x^$ {{ 7 * 7 }}",
    "W" * 200,
]
SECTIONS = [
    "verdict",
    "roc",
    "calibration",
    "cohort",
    "confusion",
    "precision",
    "members",
    "settings",
    "method",
]


def show(browser, folder, page="report.html"):
    """Open the page, and check what holds for every report."""
    browser.get((folder / page).as_uri())
    ask = browser.execute_script
    browser.set_window_size(1200, 900)
    assert page == "cases.html" or text(browser, "#method p") == ""
    ask("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert ask("return [...document.images].every(image => image.naturalWidth > 100 && image.alt)")
    other = folder / ("cases.html" if page == "report.html" else "report.html")
    assert set(each(browser, "a", "href")) == {other.as_uri()}
    assert all(
        url.startswith("data:") for url in each(browser, "[src]", "src") + each(browser, "link", "href")
    )
    assert ask("return document.scripts.length") == 0
    assert browser.get_log("browser") == []
    for width in (420, 1200):
        browser.set_window_size(width, 900)
        assert ask("const page = document.documentElement; return page.scrollWidth - page.clientWidth") == 0
    assert not {"None", "nan", "nan%"} & set(text(browser, "body").split())


def text(browser, selector):
    return browser.find_element("css selector", selector).text


def each(browser, selector, attribute="textContent"):
    script = "return [...document.querySelectorAll(arguments[0])].map(element => element[arguments[1]])"
    return browser.execute_script(script, selector, attribute)


def test_two_classes_grouped(browser, client, tmp_path):
    X, y = blobs(120, classes=2, spread=0.5)
    options = {"positive": 0, "per_group": "max", "outer_folds": 3, "client": client, **QUICK}
    groups = np.arange(120) // 6 * 2 + y
    y[1:24:6] = 0
    result = evaluate(X, tmp_path, y=y, groups=groups, **options)["per_group"]
    show(browser, tmp_path)
    assert each(browser, "section", "id") == [*SECTIONS[:6], "groups", *SECTIONS[6:]]
    assert "grouped by groups" in text(browser, "#design")
    lead = f"AUC .* is {result['fused']['auc']:.3f} .* sensitivity is .* specificity"
    assert re.search(lead, text(browser, "#verdict .lead"))
    assert f"{result['fused']['accuracy']:.1%}" in text(browser, "#verdict .lead + p")
    assert f"Sensitivity\n{result['fused']['sensitivity']:.1%}" in text(browser, "#verdict")
    assert each(browser, "#scores tbody th") == ["fused", "knn", "svm", "nb", "majority"]
    assert "The label of svm is its pairwise vote" in text(browser, "#members")
    assert "In 4 groups the rows' labels disagree" in text(browser, "#groups")
    assert len(each(browser, "#settings img")) == 1
    assert "svm" in text(browser, "#differences")
    browser.find_element("css selector", "#members summary").click()
    assert text(browser, "#differences") == ""
    show(browser, tmp_path, "cases.html")
    wrong = read(tmp_path / "predictions").query("label != truth")
    worst = wrong.sort_values("confidence", ascending=False, kind="stable")["id"][:12]
    assert each(browser, "#mistakes td:first-child .id") == list(worst.astype(str))


def test_26_classes_against_a_test_set(browser, client, tmp_path):
    (X, y), (other, other_y) = blobs(260, classes=26), blobs(260, classes=26, seed=1)
    evaluate(X, tmp_path, y=y, test=other, test_y=other_y, members="nb", client=client)
    show(browser, tmp_path)
    assert each(browser, "section", "id") == SECTIONS
    assert "a separate test set · not grouped" in text(browser, "#design")
    assert len(each(browser, "#classes tbody tr")) == 26
    assert len(each(browser, "#confusions tbody tr")) == 10
    assert (tmp_path / "report.html").stat().st_size < 1_000_000


def test_a_test_set_of_one_case(browser, client, tmp_path):
    X, y = blobs(40, classes=2, spread=9)
    evaluate(X[1:], tmp_path, y=y[1:], test=X[:1], test_y=y[:1], positive=1, members="nb", client=client)
    show(browser, tmp_path)
    assert "With only 1 case" in text(browser, "#verdict")
    assert each(browser, "#roc img") == []
    assert "No case was answered wrongly" in text(browser, "#verdict")


def test_labels_ids_and_names_stay_text(browser, client, tmp_path):
    X, y = blobs(80, classes=4, spread=0.5)
    table = pd.DataFrame(X).add_prefix("f").assign(label=np.array(HOSTILE)[y])
    table["id"], table["<i>who"] = (
        [f"<b>{row}</b>" for row in range(80)],
        [f"<u>{row // 2}" for row in range(80)],
    )
    table["<b>side"] = np.array(HOSTILE)[np.arange(80) // 20]
    table.to_csv(tmp_path / "<em>.csv", index=False)
    options = {
        "classes": HOSTILE,
        "positive": HOSTILE[0],
        "group": "<i>who",
        "per_group": "max",
        "repeats": 2,
        "sensitivity": 0.9,
        "specificity": 0.9,
        "coverage": 0.8,
        "by": "<b>side",
        "prevalence": 0.1,
        "importance": True,
    }
    evaluate(tmp_path / "<em>.csv", tmp_path / "r", outer_folds=2, members="nb", client=client, **options)
    show(browser, tmp_path / "r")
    assert each(browser, "#classes tbody th") == HOSTILE
    assert each(browser, "#subgroup-scores tbody th")[1:] == [f"<b>side: {name}" for name in sorted(HOSTILE)]
    assert "grouped by <i>who" in text(browser, "#design")
    assert each(browser, "b, i, u, em, [onerror]") == []
    show(browser, tmp_path / "r", "cases.html")
    assert browser.title == text(browser, "h1") == "The cases of <em>.csv"
    assert text(browser, "#mistakes .id").startswith("<b>")
    assert each(browser, "b, i, u, em, [onerror]") == []
