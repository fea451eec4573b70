"""The command line as a user meets it: what goes to stdout and stderr, and the exit status."""

import asyncio
import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from distclass import DistclassError
from distclass.cli import main
from distclass.nightly.lease import JobBusy
from distclass.store.location import Location
from tests.inputs.archives.pictures import write_classes
from tests.samples import cases, read, run_command, run_python

FAST = [
    "--members",
    "knn,svm,nb",
    "--set",
    "svm.C=[1,10]",
    "--set",
    "svm.kernel=[linear]",
    "--set",
    "knn.k=3",
]


@pytest.fixture
def command(client, tmp_path, monkeypatch, capsys):
    """Runs a command in this process, on the shared cluster, in a folder that holds cases.csv."""
    monkeypatch.chdir(tmp_path)
    cases().to_csv("cases.csv", index=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["distclass", *arguments])
        with client.as_current(), pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def test_json_is_one_object_on_stdout_with_the_promised_keys(command):
    ingest = json.loads(command("ingest", "cases.csv", "store", "--json")[1])
    assert (
        ingest.items()
        >= {"rows": 90, "features": 4, "failed": 0, "classes": {"a": 30, "b": 30, "c": 30}}.items()
    )
    train = json.loads(command("train", "store", "model", *FAST, "--json")[1])
    assert train.keys() >= {"model_id", "rows", "features", "classes", "grouped_by"}
    assert [entry["params"] for entry in train["members"]["svm"]["grid"]] == [
        {"kernel": "linear", "C": c} for c in (1, 10)
    ]
    assert train["members"]["knn"].keys() >= {"params", "cv_accuracy", "weight"}
    cases(seed=1).to_csv("new.csv", index=False)
    predict = json.loads(command("predict", "model", "new.csv", "out", "--memberships", "--json")[1])
    assert (predict["model_id"], predict["rows"], predict["failed"]) == (train["model_id"], 90, 0)
    assert predict["accuracy"] == (read("out")["label"] == cases()["label"]).mean()
    assert "svm_p_a" in read("out")
    for path, kind in (("store", "feature store"), ("model", "model"), ("out", "predictions")):
        assert json.loads(command("inspect", path, "--verify", "--json")[1])["kind"] == kind
        assert "all checksums match" in command("inspect", path, "--verify")[1]


@pytest.mark.parametrize(
    "twice", ["--label age --label shape", "--seed 1 --seed 2", "--set knn.k=1 --set knn.k=3"]
)
def test_an_option_that_takes_one_value_is_refused_a_second(command, twice):
    status, _, err = command("train", "cases.csv", "model", *twice.split())
    assert (status, twice.split()[0] in err, os.path.exists("model")) == (2, True, False)


def test_a_repeated_list_is_joined_and_a_repeated_value_is_harmless(command):
    twice = "--members nb --members knn --label label --label label --json"
    assert list(json.loads(command("train", "cases.csv", "model", *twice.split())[1])["members"]) == [
        "knn",
        "nb",
    ]


def test_train_ends_with_a_table_and_logs_plain_lines(command):
    status, out, err = command("train", "cases.csv", "model", *FAST)
    assert status == 0
    assert "Features (4): size, density, age, shape" in out
    assert [line.split()[0] for line in out.splitlines()[-5:]] == ["member", "knn", "svm", "nb", "fused"]
    assert "Tuning and fitting: done" in err
    assert not {"\x1b", "\r"} & set(out + err)


def test_quiet_says_nothing_and_a_dry_run_prints_the_plan(command):
    assert "memory a task" in command("train", "cases.csv", "model", *FAST, "--dry-run")[1]
    assert command("train", "cases.csv", "model", *FAST, "--quiet") == (0, "", "")


def test_inspect_prints_a_tree_and_the_networks_edges(command):
    command("train", "cases.csv", "model", "--members", "c45,bn,svm,nb", "--set", "c45.rounds=2")
    out = command("inspect", "model", "--explain", "c45,bn,svm,nb")[1]
    assert all(part in out for part in ("|   ", " <= ", " -> ", "support vectors", "±"))


def test_labels_cannot_steer_the_terminal(command):
    cases().replace({"label": {"a": "\x1b[2J[bold]"}}).to_parquet("odd.parquet")
    assert "\\x1b[2J[bold] (30)" in command("ingest", "odd.parquet", "store")[1]


def test_a_column_that_gives_the_label_away_is_named(command):
    table = cases()
    noise = np.random.default_rng(0).random(90)
    table.assign(
        score=table["label"].map(ord) + noise / 2, ward=table["label"] + (noise * 2).astype(int).astype(str)
    ).to_csv("leaky.csv", index=False)
    assert (
        "Column 'score', 'ward' alone gives the label away"
        in command("train", "leaky.csv", "leaky", "--members", "nb")[2]
    )
    table.sort_values("label").assign(same=1).to_csv("sorted.csv", index=False)
    assert "gives the label away" not in command("train", "sorted.csv", "sorted", "--members", "nb")[2]


@pytest.mark.parametrize(
    ("arguments", "quoted"),
    [
        (["train", "absent.csv", "model"], "absent.csv'"),
        (["train", "cases.csv", "model", "--label", "diagnosis"], "'diagnosis'"),
        (["train", "cases.csv", "cases.csv", "--overwrite"], "cases.csv' already exists"),
        (["train", "cases.csv", "model", "--set", "svm.C"], "'svm.C' should be KEY=VALUE"),
        (["train", "cases.csv", "model", "--set", "svm.C=1,10"], "'1,10'"),
        (["train", "cases.csv", "model", "--folds", "many"], "'many'"),
        (["train", "cases.csv", "model", "--workers", "0"], "--workers cannot be 0"),
        (["train", "cases.csv", "model", "--memory-limit", "lots"], "'lots'"),
        (["train", "cases.csv", "model", "--scheduler-file", "absent.json"], "'absent.json'"),
        (["train", "cases.csv", "cases.csv/model"], "cases.csv'"),
        (["train", "cases.csv"], "MODEL"),
        (["predict", "absent", "cases.csv", "out"], "no model at"),
        (["predict", "cases.csv", "cases.csv", "out"], "is not a model"),
        (["inspect", "cases.csv"], "is not a feature store"),
        (["tarin"], "'tarin'"),
    ],
)
def test_bad_input_is_status_2_and_one_line(command, arguments, quoted):
    status, out, err = command(*arguments)
    [message] = [line for line in err.splitlines() if not line.startswith("Reading rows")]
    assert (status, out) == (2, "")
    assert message.startswith("Error: ")
    assert quoted in message
    assert os.listdir() == ["cases.csv"]


def test_a_failure_is_status_1_and_shows_a_traceback_only_with_debug(command, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("distclass.store.location.Location.write_bytes", full_disk)
    status, _, err = command("ingest", "cases.csv", "store")
    assert (status, "No space left" in err, "Traceback" in err) == (1, True, False)
    assert "Traceback" in command("ingest", "cases.csv", "store", "--debug")[2]
    assert os.listdir() == ["cases.csv"]


@pytest.mark.parametrize(
    "arguments",
    [["tarin"], ["train", "cases.csv"], ["train", "--folds", "x"], ["ingest", "absent.csv", "store"]],
)
def test_bad_usage_and_bad_input_give_one_json_object(command, arguments):
    status, out, err = command(*arguments, "--json")
    assert (status, json.loads(out)) == (2, {"error": err.removeprefix("Error: ").strip(), "exit_status": 2})


class Held(DistclassError):
    exit_status, result = 3, {"rows": 7}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (KeyError("x"), {"exit_status": 1}),
        (asyncio.CancelledError(), {"exit_status": 1}),
        (KeyboardInterrupt(), {"exit_status": 130}),
        (JobBusy("Another run holds it."), {"exit_status": 75}),
        (Held("See https://me:pw@host/a?sig=secret"), {"exit_status": 3, "rows": 7}),
    ],
)
def test_any_failure_gives_one_json_object(command, monkeypatch, error, expected):
    monkeypatch.setattr("distclass.inspect", Mock(side_effect=error))
    status, out, err = command("inspect", "cases.csv", "--json")
    assert json.loads(out) == expected | {"error": err.removeprefix("Error: ").strip()}
    assert status == expected["exit_status"] and "secret" not in err and "pw" not in err


@pytest.mark.slow
def test_a_disk_without_room_is_named(tmp_path):
    cases().to_csv(tmp_path / "cases.csv", index=False)
    script = (
        "import resource as r, distclass.cli; r.setrlimit(r.RLIMIT_FSIZE, (500, 500)); distclass.cli.main()"
    )
    done = run_python("-B", "-c", script, "ingest", "cases.csv", "full/store", "--json", cwd=tmp_path)
    assert done.returncode == 1 and str(tmp_path / "full") in json.loads(done.stdout)["error"]


def test_help_imports_nothing_heavy():
    done = run_python("-X", "importtime", "-m", "distclass", "train", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--members" in done.stdout
    assert "click" in imported
    assert not imported & {"dask", "distributed", "numba", "numpy", "pyarrow", "sklearn"}


@pytest.mark.slow
def test_worker_processes_start_under_python_dash_m(tmp_path):
    cases().to_csv(tmp_path / "cases.csv", index=False)
    done = run_command(
        "train", "cases.csv", "model", "--members", "nb", "--workers", "2", "--json", "--quiet", cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["rows"] == 90


@pytest.mark.slow
def test_the_installed_command_draws_bars_on_a_terminal(tmp_path):
    cases().to_csv(tmp_path / "cases.csv", index=False)
    screen, terminal = pty.openpty()
    arguments = [
        Path(sys.executable).with_name("distclass"),
        "train",
        "cases.csv",
        "model",
        "--members",
        "nb",
        "--workers",
        "1",
    ]
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(
        arguments, cwd=tmp_path, stderr=terminal, stdout=subprocess.DEVNULL, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # how a terminal says that its program has ended
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert process.returncode == 0
    assert all(part in shown.decode() for part in ("Tuning and fitting", "━", "100%"))


@pytest.mark.parametrize(
    ("stop", "is_after", "outcome"),
    [
        ("run.json", False, "Nothing was published."),
        ("latest.json", True, "may have been published."),
        ("metrics.prom", False, "was published."),
    ],
)
def test_an_interrupt_says_truly_whether_the_run_was_published(
    command, cases_model, stop, is_after, outcome, monkeypatch
):
    Path("job.toml").write_text(
        f"[predict]\nmodel = '{cases_model}'\ndata = 'cases.csv'\noutput = 'scores'\n"
    )

    def interrupting(write):
        def interrupted(*arguments):
            is_due = any(str(each).endswith(stop) for each in arguments[:2])
            if is_after or not is_due:
                write(*arguments)
            if is_due:
                raise KeyboardInterrupt

        return interrupted

    monkeypatch.setattr(os, "replace", interrupting(os.replace))
    monkeypatch.setattr(Location, "write_bytes", interrupting(Location.write_bytes))
    status, _, said = command("run", "job.toml")
    assert status == 130 and said.strip().endswith(outcome)
    assert Path("scores/latest.json").exists() == ("Nothing was published" not in said)


@pytest.mark.parametrize("verb", ["ingest", "diff"])
def test_an_interrupt_names_a_single_file_that_is_in_place(command, cases_model, verb, monkeypatch):
    write_classes(Path("images"))
    assert command("predict", str(cases_model), "cases.csv", "scores")[0] == 0
    arguments = {
        "ingest": ("images", "store", "--extractor", "pixels", "--preview", "shown.png"),
        "diff": ("scores", "scores", "--out", "shown.parquet"),
    }[verb]

    def interrupted(source, target, replace=os.replace):
        replace(source, target)
        if Path(target).stem == "shown":
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    status, _, said = command(verb, *arguments)
    assert status == 130 and said.strip().endswith(f"{arguments[-1]} may have been published.")
