"""`predict`: score data with a stored model, into a folder of Parquet parts."""

from typing import Any, Unpack

from distclass.model.files import open_model
from distclass.pipeline.job import Job, Options
from distclass.pipeline.scoring import Scoring, counted, warn_about
from distclass.pipeline.sources import open_data
from distclass.storage import predictions
from distclass.storage.location import Location, PathLike


def predict(
    model: PathLike, data: Any, out: PathLike, *, memberships: bool = False, **options: Unpack[Options]
) -> dict[str, Any]:
    """Score `data`, write the folder `out`, and return what `distclass predict --json` prints."""
    with Job(out, options) as job:
        location = Location.of(model)
        fitted = open_model(location)
        folder = job.publishing(predictions.OUTPUT)
        dataset = open_data(job, data, like=fitted.schema)
        scoring = Scoring.of(fitted, dataset, memberships)
        job.runner.require_visible(location, dataset.X.location, folder)
        counts = scoring.write(job.runner, folder, job.general.chunk_rows)
        predictions.mark_complete(folder, counts["parts"])
        warn_about(counts)
        return {
            "predictions": str(job.output),
            "model_id": fitted.model_id,
            **counted(counts, fitted.classes),
        }
