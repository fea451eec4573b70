"""The folder of an evaluation: metrics.json, predictions/, and the files of its report."""

from collections.abc import Mapping

import pyarrow as pa

from distclass.compute.matrix import spans
from distclass.store import predictions
from distclass.store.formats import Format, Json, as_json, read_json
from distclass.store.location import Location
from distclass.store.publish import Output

CLEAR_MARGIN = 0.02  # of accuracy or AUC. Models that differ by less are alike, however many cases show it
FORMAT = Format("evaluation", 2)
METRICS, PAGE, CASES, PREDICTIONS = "metrics.json", "report.html", "cases.html", "predictions"
_PART_CELLS = 2**23


def write_evaluation(folder: Location, result: Json, table: pa.Table, files: Mapping[str, bytes]) -> Json:
    """Write all of it, and return the result with the list of the report's `files`."""
    parts, blocks = folder / PREDICTIONS, spans(len(table), _PART_CELLS // table.num_columns)
    parts.make_dir()
    for number, rows in enumerate(blocks):
        predictions.write_part(
            parts, number, len(blocks), table[rows.start : rows.stop], result.get("model_id")
        )
    predictions.mark_complete(parts, len(blocks))
    for name, content in files.items():
        (folder / name).parent.make_dir()
        (folder / name).write_bytes(content)
    result = result | {"files": sorted(files)}
    (folder / METRICS).write_bytes(as_json(result))
    return result


def _is_only_an_evaluation(folder: Location) -> bool:
    if not FORMAT.is_on(result := read_json(folder / METRICS)):
        return False
    own = {METRICS, PAGE, *result.get("files", ())}
    return all(name in own or name.startswith(f"{PREDICTIONS}/") for name in folder.files()) and (
        not (folder / PREDICTIONS).exists() or predictions.OUTPUT.is_ours(folder / PREDICTIONS)
    )


OUTPUT = Output("an evaluation", _is_only_an_evaluation, METRICS)
