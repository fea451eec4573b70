import pytest

import distclass
from tests.samples import QUICK, cases


@pytest.fixture(scope="session")
def cases_model(client, tmp_path_factory):
    """A model of `samples.cases`. Tests that damage it work on a copy."""
    folder = tmp_path_factory.mktemp("cases")
    cases().to_csv(folder / "train.csv", index=False)
    distclass.train(folder / "train.csv", folder / "model", client=client, **QUICK)
    return folder / "model"
