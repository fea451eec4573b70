"""`predict`: score data with a stored model, into a folder of Parquet parts."""

from typing import Any, Unpack

from distclass.inputs.source import open_data
from distclass.model.files import open_model
from distclass.model.projection import scoring_steps
from distclass.options.parsing import PathLike
from distclass.pipeline.dry_run import plan
from distclass.pipeline.job import Job, Options
from distclass.scoring.loop import Scoring, counted, warn_about
from distclass.scoring.per_group import GroupRule, add_verdicts, parse_rule
from distclass.store import predictions
from distclass.store.location import Location


def predict(
    model: PathLike,
    data: Any,
    out: PathLike,
    *,
    memberships: bool = False,
    per_group: str | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Score `data`, write the folder `out`, and return what `distclass predict --json` prints."""
    with Job(out, options) as job:
        location, rule_name = Location.of(model), parse_rule(per_group)
        job.warn_of_training_settings()
        fitted = open_model(location)
        folder = job.publishing(predictions.OUTPUT)
        dataset = open_data(job, data, like=fitted.schema, classes=fitted.classes)
        rule = None if rule_name is None else GroupRule.of(rule_name, fitted, dataset)
        scoring = Scoring.of(fitted, dataset, memberships)
        scored = folder if rule is None else job.scratch()
        job.runner.require_visible(location, dataset.X.location)
        for written in dict.fromkeys([folder, scored]):
            job.runner.require_writable(written)
        if job.dry_run:
            blocks = scoring.blocks(job.runner.budget, job.general.chunk_rows)
            return plan(job, dataset, scoring_steps(fitted, blocks, job.runner.budget))
        counts = scoring.write(job.runner, scored, job.general.chunk_rows)
        predictions.mark_complete(scored, counts["parts"])
        result = {
            "predictions": str(job.output),
            "model_id": fitted.model_id,
            **counted(counts, fitted.classes),
        }
        if rule is not None:
            result["per_group"] = add_verdicts(job.runner, rule, scored, dataset.rows, job.scratch(), folder)
        warn_about(counts)
        return result
