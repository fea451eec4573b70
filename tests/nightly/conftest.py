import numpy as np
import pandas as pd
import pytest

import distclass
from tests.nightly.nights import Site, train_models


@pytest.fixture(scope="session")
def image_models(tmp_path_factory, client):
    return train_models(tmp_path_factory.mktemp("image-models"), client)


@pytest.fixture
def site(tmp_path, image_models, client):
    """Five dark and five light images, not yet scored."""
    site = Site(tmp_path, image_models, client)
    site.fill()
    return site


@pytest.fixture
def cases():
    size = np.r_[np.linspace(0, 2, 10), np.linspace(8, 10, 10)]
    shape = ["round", "oval"] * 10
    return pd.DataFrame({"id": [f"c{n:02}" for n in range(20)], "size": size, "shape": shape})


@pytest.fixture(scope="session")
def table_models(tmp_path_factory, client):
    """`usual` calls a size over 5 large; `strict`, over 9."""
    folder = tmp_path_factory.mktemp("table-models")
    for name, edge in {"usual": 5, "strict": 9}.items():
        size = edge + np.r_[np.linspace(-3, -1, 8), np.linspace(1, 3, 8)]
        frame = pd.DataFrame(
            {"size": size, "shape": ["round", "oval"] * 8, "label": np.repeat(["small", "large"], 8)}
        )
        distclass.train(frame, folder / name, members="nb", folds=2, client=client)
    return folder


@pytest.fixture
def desk(tmp_path, table_models, client, cases):
    """A job on a table of 20 rows: quicker than `site`, for what does not depend on images."""
    desk = Site(tmp_path, table_models, client)
    desk.save = lambda frame: frame.to_csv(tmp_path / "cases.csv", index=False)
    desk.save(cases)
    desk.configure(data="cases.csv")
    return desk
