import pytest

import distclass


@pytest.fixture
def evaluate(client, tmp_path, no_report):
    """Evaluates with the member that a leak flatters most."""

    def run(data, **options):
        quick = {"members": "knn", "settings": {"knn.k": 1, "knn.metric": "euclidean"}, "outer_folds": 3}
        quick["settings"] |= options.pop("settings", {})
        return distclass.evaluate(data, tmp_path / "report", overwrite=True, client=client, **quick | options)

    return run


@pytest.fixture
def held_together(tmp_path):
    """Gives the share of the pairs of one patient that the last evaluation linked, from each id's patient."""

    def share(patient_of):
        table = distclass.read(tmp_path / "report")
        assert table.groupby("linked_group")["fold"].nunique().max() == 1
        table["patient"] = table["id"].map(patient_of)
        pairs = [table.groupby(by).size() for by in (["patient", "linked_group"], "patient")]
        return (pairs[0] * (pairs[0] - 1)).sum() / (pairs[1] * (pairs[1] - 1)).sum()

    return share
