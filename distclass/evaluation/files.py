"""The folder that `evaluate` writes: report.html, metrics.json and predictions/."""

from typing import Any

import pyarrow as pa

from distclass.compute.matrix import spans
from distclass.store import predictions
from distclass.store.formats import Format, as_json, read_json
from distclass.store.location import Location
from distclass.store.publish import Output

FORMAT = Format("evaluation", 1)
METRICS, PAGE, PREDICTIONS = "metrics.json", "report.html", "predictions"
_PART_CELLS = 2**23


def write_evaluation(folder: Location, result: dict[str, Any], page: bytes, table: pa.Table) -> None:
    parts, blocks = folder / PREDICTIONS, spans(len(table), _PART_CELLS // table.num_columns)
    parts.make_dir()
    for number, rows in enumerate(blocks):
        predictions.write_part(parts, number, len(blocks), table.slice(rows.start, len(rows)), None)
    predictions.mark_complete(parts, len(blocks))
    (folder / PAGE).write_bytes(page)
    (folder / METRICS).write_bytes(as_json(result))


def _is_only_an_evaluation(folder: Location) -> bool:
    names = set(folder.children())
    return (
        names <= {METRICS, PAGE, PREDICTIONS}
        and FORMAT.is_on(read_json(folder / METRICS))
        and (PREDICTIONS not in names or predictions.OUTPUT.is_ours(folder / PREDICTIONS))
    )


OUTPUT = Output("an evaluation", _is_only_an_evaluation, METRICS)
