"""One declaration gives an option its flag, its keyword, its job key and its help."""

import inspect

import numpy as np
import pytest

import distclass
from distclass import DistclassWarning, InputError
from distclass.cli.commands import cli
from distclass.nightly.job_file import read_job_file
from distclass.options.declared import EvaluateOptions, Reading, Training
from distclass.options.parsing import options_of, parse
from distclass.pipeline.load_model import StoredModel

FUNCTIONS = [
    *(getattr(distclass, name) for name in cli.commands),
    StoredModel.predict,
    StoredModel.predict_proba,
]


@pytest.mark.parametrize("name", cli.commands)
def test_every_flag_is_a_keyword_that_editors_see(name):
    keywords = inspect.signature(getattr(distclass, name)).parameters
    assert {each.name for each in cli.commands[name].params} - {"as_json", "debug"} <= keywords.keys()
    assert not any(each.kind == each.VAR_KEYWORD for each in keywords.values())


@pytest.mark.parametrize(
    "function", [*FUNCTIONS, distclass.load_model], ids=lambda function: function.__qualname__
)
def test_the_docstring_has_every_parameter_the_result_and_an_example(function):
    text = inspect.getdoc(function)
    documented = {
        name for line in text.splitlines() if " : " in line for name in line.split(" : ")[0].split(", ")
    }
    assert inspect.signature(function).parameters.keys() - {"self"} <= documented
    assert "\nReturns\n" in text and "\n>>> " in text


def test_every_option_of_reading_and_training_is_a_key_of_a_job(tmp_path):
    options = options_of(Reading) | options_of(Training)
    keys = [name for name, option in options.items() if not option.python_only and name != "settings"]
    values = {None: 1, "RATE": "90%", "mean|max": "max"}
    lines = [
        "[train]",
        "data = 'a'",
        "model = 'b'",
        *(f"{key} = '{values.get(options[key].metavar, 2)}'" for key in keys),
    ]
    (tmp_path / "job.toml").write_text("\n".join(lines))
    assert read_job_file(tmp_path / "job.toml").resolved()["train"].keys() >= set(keys)


def test_values_are_converted_and_none_is_the_default():
    given = {
        "members": "KNN, nb",
        "drop": "a,b",
        "label": 3,
        "folds": np.int64(3),
        "timeout": "2m",
        "seed": None,
    }
    found = parse(EvaluateOptions, given | {"classes": np.array([2, 1]), "overwrite": np.True_})
    expected = {
        "members": ["knn", "nb"],
        "drop": ["a,b"],
        "label": "3",
        "folds": 3,
        "timeout": 120,
        "seed": 0,
    }
    assert found.items() >= (expected | {"classes": [2, 1], "overwrite": True, "repeats": 1}).items()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"folds": 1}, "--folds cannot be 1: it should be a whole number from 2"),
        ({"seed": True}, "--seed cannot be True"),
        ({"repeats": 2.5}, "--repeats cannot be 2.5"),
        ({"per_group": "maxi"}, "--per-group cannot be 'maxi'. Did you mean 'max'"),
        ({"group": ["a"]}, "--group cannot be .*one name"),
        ({"id_pattern": "("}, "--id-pattern cannot be .*regular expression"),
        ({"timeout": "soon"}, "--timeout cannot be 'soon': it should be a time"),
        ({"settings": "scale=none"}, "--set cannot be 'scale=none'"),
    ],
)
def test_a_bad_value_is_named_with_its_option(given, message):
    with pytest.raises(InputError, match=message):
        parse(EvaluateOptions, given)


def test_an_unknown_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match=r"no keyword 'lable'\. Did you mean 'label'"):
        distclass.train("cases.csv", "model", lable="density")


def test_a_gate_without_predictions_is_named(tmp_path):
    (tmp_path / "job.toml").write_text("[ingest]\ndata = 'a'\nstore = 'b'\n[gates]\nmax_failed = 0")
    with pytest.warns(DistclassWarning, match=r"\[gates\] has no effect"):
        read_job_file(tmp_path / "job.toml")
