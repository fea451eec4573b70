"""What worked with release 0.1.0 still does. Its surface is never recorded again."""

import json
from pathlib import Path

import pytest

from tests.release.v0_1 import surface

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
RELEASED = json.loads((FIXTURES / "surface-0.1.0.json").read_text())


def lost(part, today):
    return [
        f"{name}: {fact}"
        for name, facts in RELEASED[part].items()
        for fact in facts
        if fact not in today.get(name, ())
    ]


def test_commands_keep_their_flags_and_arguments():
    assert lost("commands", surface.commands()) == []


def test_functions_keep_their_keywords_and_defaults():
    assert lost("functions", surface.functions(FIXTURES / "format-1" / "model")) == []


def test_estimators_keep_their_parameters_and_defaults():
    assert lost("classifiers", surface.classifiers()) == []


@pytest.mark.slow
def test_a_program_for_that_release_runs_and_finds_every_key_and_column(tmp_path):
    today = surface.behaviour(tmp_path)
    assert [fact for part in ("keys", "results", "columns") for fact in lost(part, today[part])] == []
