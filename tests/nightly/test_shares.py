import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import distclass
from distclass.nightly import shares
from tests.nightly.nights import Site, read


def drawn(ill, well, seed):
    labels = np.repeat(["ill", "well"], [ill, well])
    size = np.random.default_rng(seed).normal(size=len(labels)) + 1.5 * (labels == "ill")
    return pd.DataFrame(
        {"id": [f"{seed}-{row}" for row in range(len(labels))], "size": size, "label": labels}
    )


def test_the_shares_of_the_new_rows_are_the_most_likely_ones(client, tmp_path, monkeypatch):
    distclass.train(drawn(2000, 2000, 0), tmp_path / "usual", members="nb", client=client)
    site, old, new = Site(tmp_path, tmp_path, client), drawn(500, 500, 1), drawn(300, 2700, 2)
    site.configure(data="rows.csv", chunk_rows=700)

    def night(*tables):
        pd.concat(tables).drop(columns="label").to_csv(tmp_path / "rows.csv", index=False)
        return site.run()

    night(old)
    result = night(old, new)
    found, scores = result["new_shares"], read(result["predictions"]).set_index("id").loc[new["id"], "p_ill"]
    best = minimize_scalar(
        lambda share: -np.log(share * scores + (1 - share) * (1 - scores)).sum(), bounds=(0, 1)
    )
    assert (found["rows"], found["estimated"]["ill"]) == (3000, pytest.approx(best.x, abs=1e-4))
    assert found["estimated"]["ill"] == pytest.approx(0.1, abs=0.03) and found["by_label"]["ill"] > 0.25
    with open(result["report"]) as page:
        text = page.read()
    assert (
        f"{found['estimated']['ill']:.1%}" in text and "each class still looks as it did in training" in text
    )
    assert night(old, new)["new_shares"] is None
    monkeypatch.setattr(shares, "_MOST_ROWS", 1500)
    sampled = night(old, new, drawn(2700, 300, 3))["new_shares"]
    assert (sampled["rows"], sampled["sampled"]) == (3000, 1500)
    assert sampled["estimated"]["ill"] == pytest.approx(0.9, abs=0.05)
