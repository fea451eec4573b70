"""Random labels score at chance, however the data names its patients."""

import numpy as np
import pytest

from benchmarks.honesty import LAYOUTS, noise

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_labels_are_at_chance_over_20_seeds(layout, evaluate, tmp_path):
    found = []
    for seed in range(20):
        data, options = LAYOUTS[layout](tmp_path / str(seed), *noise(seed, patients=40, each=4))
        found.append(evaluate(data, seed=seed, **options)["fused"]["accuracy"])
    assert np.mean(found) == pytest.approx(0.5, abs=0.04)
    assert evaluate(data, ungrouped=True, **options)["fused"]["accuracy"] > 0.85
