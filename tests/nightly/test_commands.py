"""`run`, `diff` and `inspect` of a job, as a scheduler and an operator call them."""

import json

from click.testing import CliRunner

from distclass.cli.commands import cli
from distclass.nightly.lease import holding
from distclass.store.location import Location


def test_a_model_is_swapped_past_a_gate(desk):
    def command(*arguments, status=0):
        with desk.client.as_current():
            result = CliRunner().invoke(cli, list(map(str, arguments)))
        assert result.exit_code == status, result.stderr
        return result

    desk.configure("gates", max_changed=0.1)
    assert "0 images decoded, 20 rows scored" in command("run", desk.job).stdout
    desk.use("strict")
    gated = command("run", desk.job, "--json", status=3)
    held = json.loads(gated.stdout)
    assert f"--accept {held['run_id']}" in gated.stderr
    assert "gate tripped" in command("inspect", desk.output, "--verify").stdout
    assert "5 changed because the model did" in command("diff", desk.output, held["predictions"]).stdout
    with holding(Location.of(desk.output / "lease")):
        assert "Another run holds" in command("run", desk.job, "--accept", held["run_id"], status=75).stderr
    assert f"Run {held['run_id']}: published" in command("run", desk.job, "--accept", held["run_id"]).stdout
    assert "no job file" in command("run", desk.folder / "absent.toml", status=2).stderr
