"""The examples in docstrings run as tests, as a user would type them in an empty folder."""

import pytest


@pytest.fixture(autouse=True)
def _empty_folder_for_examples(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


def pytest_itemcollected(item):
    if item.name == "distclass.pipeline.demo.demo":  # a docstring cannot carry a mark
        item.add_marker(pytest.mark.slow)
