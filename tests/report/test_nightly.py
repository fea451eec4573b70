"""A run's report.html, made by real runs."""

import html
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distclass
from distclass.nightly.run import run
from distclass.report.nightly import nightly_pages

MARKUP = "<b>x</b>"


@pytest.fixture(scope="module")
def reports(tmp_path_factory, client):
    """The first night is like the training rows. In the second, `moved` is 10 deviations up, and a row fails."""
    folder, rng = tmp_path_factory.mktemp("nightly"), np.random.default_rng(0)
    size = np.tile([0.0, 10.0], 20)
    cases = pd.DataFrame(
        {"id": [f"c{n}" for n in range(39)] + [MARKUP], "size": size + rng.normal(0, 0.1, 40)}
    )
    cases = cases.assign(moved=np.tile([-1.0, -1, 1, 1], 10), flat=3.0)
    known = cases.assign(label=np.where(size, "large", MARKUP))
    distclass.train(known, folder / "model", members="nb", folds=2, client=client)
    job = '[predict]\nmodel = "model"\ndata = "cases.csv"\noutput = "scores"\n[gates]\nmax_unfamiliar = 1'
    (folder / "job.toml").write_text(job)
    later = cases.assign(moved=cases["moved"] + 10, size=np.r_[[10.0] * 8, cases["size"][8:39], np.inf])
    found = []
    for rows in (cases, later, later):
        rows.to_csv(folder / "cases.csv", index=False)
        with warnings.catch_warnings(action="ignore", category=distclass.DistclassWarning):
            found.append(Path(run(folder / "job.toml", client=client)["report"]))
    return found


def pages(report, **changed):
    return nightly_pages(json.loads((report.parent / "run.json").read_text()) | changed, None, ["size"])


def table(report, name):
    body = re.search(rf'(?s)<table id="{name}">.*?</thead>(.*?)</table>', report.read_text())[1]
    return [
        [
            html.unescape(re.sub("<.*?>", "", cell)).strip()
            for cell in re.findall(r"(?s)<td.*?>(.*?)</td>", row)
        ]
        for row in body.split("</tr>")[:-1]
    ]


def test_the_first_run_has_nothing_to_compare_with_and_no_drift(reports):
    assert "no earlier run" in reports[0].read_text()
    assert [row[:4] for row in table(reports[0], "shares")] == [
        [MARKUP, "20", "50.0%", "–"],
        ["large", "20", "50.0%", "–"],
    ]
    assert "0 of 3 numeric features have drifted" in reports[0].read_text()


def test_shares_transitions_drift_and_failures(reports):
    assert table(reports[1], "shares")[1][:5] == ["large", "23", "59.0%", "50.0%", "+9.0"]
    assert table(reports[1], "transitions") == [[MARKUP, "large", "4"], ["large", "failed", "1"]]
    moved, *others = table(reports[1], "drift")
    assert (moved[0], moved[1], moved[-1], [row[-1] for row in others]) == (
        "moved",
        "+9.97",
        "drifted",
        ["", ""],
    )
    ((failed, why),) = table(reports[1].with_name("cases.html"), "failures")
    assert failed == MARKUP and "'size' holds inf" in why
    assert MARKUP not in reports[1].read_text() + reports[1].with_name("cases.html").read_text()


def test_only_the_page_of_cases_names_files(reports):
    home = str(reports[1].parents[3])
    warning = f"Column 'size' is empty in 2 rows of {home}/cases.csv: 'c7', 'c8'."
    report, cases = (
        html.unescape(each.decode())
        for each in pages(reports[1], warnings=[warning], held_back="gates", pinned="a").values()
    )
    assert "Column 'size' is empty in 2 rows of …: …." in report and warning in cases
    assert not [name for name in (home, "cases.csv", "job.toml", "holds inf") if name in report]
    assert f"{home}/job.toml" in cases


def test_any_gate_is_shown(reports, tmp_path):
    gates = {
        "share": (0.25, 30, 40, 0.75, True),
        "switch": (True, 4, 40, 0.1, False),
        "off": (None, 4, 40, 0.1, False),
        "uncounted": (None, 0, 0, 0.0, True),
    }
    keys = "limit", "rows", "of", "share", "tripped"
    gates = {name: dict(zip(keys, gate, strict=True)) for name, gate in gates.items()}
    (tmp_path / "page").write_bytes(pages(reports[1], gates=gates)["report.html"])
    assert table(tmp_path / "page", "gates") == [
        ["share", "30", "40", "75.00%", "25.00%", "tripped"],
        ["switch", "4", "40", "10.00%", "on", "passed"],
        ["off", "4", "40", "10.00%", "–", "off"],
        ["uncounted", "–", "–", "–", "–", "tripped"],
    ]


def test_a_run_that_scores_nothing_shows_the_last_drift(reports):
    assert table(reports[2], "drift") == table(reports[1], "drift")
    assert f"run {reports[1].parent.name} (this run scored none)" in reports[2].read_text()


@pytest.mark.slow
def test_in_a_browser_labels_stay_text_and_nothing_overflows(reports, browser):
    browser.set_window_size(500, 800)
    browser.get(reports[1].as_uri())
    for where in ("shares", "failures"):  # on one page and on the other
        assert MARKUP in browser.find_element("id", where).text
        assert browser.find_elements("tag name", "b") == []
        assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
        assert browser.get_log("browser") == []
        browser.find_element("tag name", "a").click()
