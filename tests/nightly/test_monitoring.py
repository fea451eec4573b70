"""The metrics of a job."""

import pytest

from distclass import InputError
from tests.nightly.nights import metrics


def test_a_run_that_fails_says_so_in_the_metrics_and_frees_the_job(desk, cases):
    desk.save(cases.drop(columns="size"))
    with pytest.raises(InputError, match="size"):
        desk.run()
    found = metrics(desk.output / "metrics.prom")
    assert (found["last_run_exit_status"], found["last_success_timestamp_seconds"]) == (2, 0)
    desk.save(cases)
    assert desk.run()["published"]


@pytest.mark.parametrize("given", ["archive", "new/"])
def test_a_folder_for_metrics_gets_a_file(desk, given):
    desk.configure(metrics_file=given)
    desk.run()
    (file,) = (desk.folder / given).glob("*.prom")
    assert metrics(file)["last_run_rows"] == 20
