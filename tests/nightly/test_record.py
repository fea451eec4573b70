"""A run's record, and the secrets that stay out of it."""

import json

import pytest

from distclass import InputError
from distclass.nightly.monitoring import describe_output
from distclass.nightly.record import Record
from distclass.store.location import Location
from tests.nightly.nights import files_under, metrics, record


def test_the_record_has_the_resolved_job_and_no_secret(desk):
    desk.configure("storage", secret="hush-1", endpoint_url="http://me:hush-2@127.0.0.1:1/?token=hush-3")
    desk.configure("storage.client_kwargs", aws_session_token="hush-4")
    desk.configure("cluster", scratch=f"file://{desk.folder}/scratch")
    desk.configure(metrics_file="textfiles/job.prom")
    result = desk.run()
    found = record(desk, result["run_id"])
    assert found["job"]["predict"]["data"] == str(desk.folder / "cases.csv")
    assert found["job"]["gates"] == {
        "max_failed": 0.05,
        "max_failed_new": 0.25,
        "max_unfamiliar": 0.25,
        "max_removed": 0.5,
        "max_changed": 0.2,
        "empty_parts": True,
        "worse_model": True,
    }
    assert found["job"]["storage"]["endpoint_url"] == "http://***@127.0.0.1:1/?***"
    assert (found["format"], found["counts"]["scored"], found["held_back"]) == (1, 20, None)
    assert found["started"] <= found["finished"] <= desk.latest()["published"]
    assert not any(b"hush" in content for content in files_under(desk.output).values())
    assert metrics(desk.folder / "textfiles/job.prom")["last_run_rows"] == 20


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.slow
def test_a_signed_url_reaches_no_file_of_the_output(site):
    urls = [f"memory://me:hush@{site.folder.name}/scan.png?signature=hush{n}" for n in range(2)]
    (site.folder / "paths.csv").write_text(f"id,path\na,{urls[0]}\nb,{urls[1]}\n")
    site.configure(data="paths.csv")
    site.configure("gates", max_failed=False)
    site.run()
    published = site.published()
    assert published["source_version"].nunique() == 2
    assert "hush" not in published.to_csv()
    assert not any(b"hush" in content for content in files_under(site.output).values())


def rewrite(desk, run_id, without=(), **added):
    content = {key: value for key, value in record(desk, run_id).items() if key not in without} | added
    (desk.output / "runs" / run_id / "run.json").write_text(json.dumps(content))
    return content


def test_a_record_reads_back_as_it_was_written(desk, cases):
    desk.save(cases.assign(label=["small"] * 10 + ["large"] * 10))
    run_id = desk.run()["run_id"]
    assert Record.read(Location.of(desk.output / "runs" / run_id)).to_json() == record(desk, run_id)


def test_accepting_the_run_of_another_release_changes_only_its_times(desk, cases):
    desk.save(cases[5:])
    trial = desk.run(no_publish=True)
    written = rewrite(desk, trial["run_id"], ["warnings"], written_by="distclass 0.0.9", later={"key": 1})
    assert desk.run(accept=trial["run_id"]) == trial | {"published": True}
    found = record(desk, trial["run_id"])
    assert (found | {"accepted": []}, len(found["accepted"])) == (written, 1)


def test_a_record_that_lost_its_counts_is_not_accepted_but_keeps_its_model_and_stops_no_run(desk):
    first = desk.run()
    rewrite(desk, first["run_id"], ["counts"])
    desk.use("strict")
    assert desk.run()["previous"] == {"run_id": first["run_id"], "model_id": first["model_id"]}
    assert (desk.output / "models" / first["model_id"]).exists()
    with pytest.raises(InputError, match=r"run\.json' is damaged"):
        desk.run(accept=first["run_id"])
    with pytest.raises(InputError, match=r"run\.json' is damaged"):
        describe_output(Location.of(desk.output), verify=False)
