import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distclass import InputError
from distclass.cli.summaries import diff as diff_summary
from distclass.nightly.output import JobOutput, attempting
from distclass.results.diff import diff
from distclass.store import predictions
from distclass.store.location import Location


def stored(path, model_id, labels, versions=None):
    """Predictions in two parts. `labels` maps ids to labels, and `versions` has a letter a row."""
    columns = {"id": list(labels), "label": list(labels.values()), "confidence": [0.75] * len(labels)}
    table = pa.table(columns | ({"source_version": list(versions)} if versions else {}))
    folder = Location.of(path)
    folder.make_dir()
    for number, part in enumerate((table[:1], table[1:])):
        predictions.write_part(folder, number, 2, part, model_id)
    predictions.mark_complete(folder, 2)
    return path


def causes(result):
    return {row["id"]: row["cause"] for row in result["examples"]}


def test_rows_are_matched_by_id_and_every_change_is_written(tmp_path):
    old = stored(
        tmp_path / "old", "m", {"a": "x", "b": "x", "c": "y", "d": None, "e": None, "gone": "y"}, "111111"
    )
    new = stored(
        tmp_path / "new", "m", {"new": "x", "e": None, "d": "x", "c": "y", "b": "y", "a": "x"}, "111221"
    )
    result = diff(old, new, out=tmp_path / "changes.parquet")
    counts = [result[key] for key in ("added", "removed", "changed", "unchanged", "replaced")]
    assert (counts, causes(result)) == ([1, 1, 2, 3, 2], {"b": "data", "d": "retry"})
    assert pq.read_table(result["changes"]).select(
        ["id", "change", "old_label", "new_label"]
    ).to_pydict() == {
        "id": ["d", "b", "new", "gone"],
        "change": ["changed", "changed", "added", "removed"],
        "old_label": [None, "x", None, "y"],
        "new_label": ["x", "y", "x", None],
    }
    text = "\n".join(diff_summary(result))
    assert "1 added, 1 removed, 2 changed, 3 unchanged" in text and "1 changed because the data did" in text


@pytest.mark.parametrize(
    ("model_id", "versions", "expected"),
    [("n", "12", ["model", "both"]), ("m", None, ["data", "data"]), ("n", None, ["unknown", "unknown"])],
)
def test_a_cause_is_given_only_as_far_as_it_is_known(tmp_path, model_id, versions, expected):
    old = stored(tmp_path / "old", "m", {"a": "x", "b": "x"}, "11")
    result = diff(old, stored(tmp_path / "new", model_id, {"a": "y", "b": "y"}, versions))
    assert list(causes(result).values()) == expected
    assert result["transitions"] == [{"from": "x", "to": "y", "rows": 2}]


def test_numbers_and_text_are_compared_as_text(tmp_path):
    old = stored(tmp_path / "old", "m", {1: 0, 2: 1, 7: 1})
    result = diff(old, stored(tmp_path / "new", "n", {"1": "0", "2": "other", "007": "1"}))
    assert [result[key] for key in ("added", "removed", "changed", "unchanged")] == [1, 1, 1, 1]


def test_a_run_and_a_job_output_stand_for_their_predictions(tmp_path):
    output, old = JobOutput.claim(Location.of(tmp_path / "scores")), stored(tmp_path / "old", "m", {"a": "x"})
    with pytest.raises(InputError, match="no published run"):
        diff(old, output.root)
    with attempting(output, 60) as attempt:
        folder = stored(output.run(attempt.run_id) / "predictions", "m", {"a": "y"})
        attempt.publish(attempt.run_id, "m")
    for new in (folder, folder.parent, output.root, output.root / "latest.json"):
        result = diff(old, new)
        assert (result["changed"], result["new"]["predictions"]) == (1, str(folder))


def test_bad_paths_are_named_and_no_foreign_file_is_replaced(tmp_path):
    old, mine, out = (
        stored(tmp_path / "old", "m", {"a": "x"}),
        tmp_path / "mine.txt",
        tmp_path / "out.parquet",
    )
    mine.write_text("mine")
    diff(old, old, out=out)
    for new, options, message in [
        (tmp_path / "absent", {}, "no such file"),
        (tmp_path, {}, "not a folder of predictions"),
        (mine, {}, "not a folder of predictions"),
        (old, {"out": mine, "overwrite": True}, "never replaced"),
        (old, {"out": out}, "--overwrite"),
        (old, {"out": old / "changes.parquet"}, "among the parts"),
    ]:
        with pytest.raises(InputError, match=message):
            diff(old, new, **options)
    assert (diff(old, old, out=out, overwrite=True)["changed"], mine.read_text()) == (0, "mine")
    (old / "_SUCCESS").unlink()
    with pytest.raises(InputError, match="incomplete"):
        diff(old, old)


def test_predictions_without_a_model_do_not_share_one(tmp_path):
    old, new = stored(tmp_path / "old", None, {"a": "x"}), stored(tmp_path / "new", None, {"a": "y"})
    assert causes(diff(old, new)) == {"a": "unknown"}


def test_repeated_ids_are_refused(tmp_path):
    folder = Location.of(tmp_path)
    table = pa.table({"id": ["a", "b", "a"], "label": ["x", "x", "y"], "confidence": [0.75] * 3})
    predictions.write_part(folder, 0, 1, table, None)
    predictions.mark_complete(folder, 1)
    with pytest.raises(InputError, match="several rows for the ids 'a',"):
        diff(tmp_path, tmp_path)
