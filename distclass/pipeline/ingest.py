"""`ingest`: anything that can be read, into a feature store."""

from collections import Counter
from typing import Any, Unpack

import pyarrow.compute as pc

from distclass.pipeline.job import Job, Options
from distclass.pipeline.sources import open_data
from distclass.storage import feature_store
from distclass.storage.feature_store import Dataset
from distclass.storage.location import PathLike

_SLICE_ROWS = 2**20


def ingest(data: Any, store: PathLike, **options: Unpack[Options]) -> dict[str, Any]:
    """Read `data` into a new feature store, and return what `distclass ingest --json` prints."""
    with Job(store, options) as job:
        dataset = open_data(job, data, into=job.publishing(feature_store.OUTPUT))
        return {"store": str(job.output), **summarise(dataset)}


def summarise(dataset: Dataset) -> dict[str, Any]:
    classes, errors = value_counts(dataset, "label"), value_counts(dataset, "error")
    return {
        "rows": dataset.rows,
        "features": len(dataset.schema.features),
        "failed": sum(errors.values()),
        "classes": {str(name): classes[name] for name in sorted(classes)},
        "unlabelled": dataset.rows - sum(classes.values()),
        "grouped_by": dataset.grouped_by,
        "columns": dataset.schema.names,
        "set_aside": dataset.schema.set_aside,
    }


def value_counts(dataset: Dataset, column: str) -> Counter[Any]:
    """How often each known value of a column occurs."""
    counts: Counter[Any] = Counter()
    for start in range(0, dataset.rows, _SLICE_ROWS) if column in dataset.columns else ():
        values = (
            dataset.columns[column].read(range(start, min(dataset.rows, start + _SLICE_ROWS))).drop_null()
        )
        counts.update({entry["values"]: entry["counts"] for entry in pc.value_counts(values).to_pylist()})
    return counts
