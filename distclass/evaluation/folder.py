"""The folder of an evaluation: metrics.json, predictions/, and the files of its report."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import spans
from distclass.model.rules import Goal
from distclass.store import predictions
from distclass.store.formats import Format, Json, as_json, read_json
from distclass.store.location import Location
from distclass.store.predictions import Predictions, own_columns
from distclass.store.publish import Output
from distclass.store.targets import of_target

CLEAR_MARGIN = 0.02  # of accuracy or AUC. Models that differ by less are alike, however many cases show it
FORMAT = Format("evaluation", 2)
METRICS, PAGE, CASES, PREDICTIONS = "metrics.json", "report.html", "cases.html", "predictions"
_PART_CELLS = 2**23


@dataclass(frozen=True)
class StoredEvaluation:
    result: Json
    tables: list[pa.Table]  # one a repeat

    @classmethod
    def around(cls, predictions: Predictions) -> "StoredEvaluation | None":
        """Open the evaluation that these predictions are of, if there is one."""
        if (result := FORMAT.read(predictions.location.parent / METRICS)) is None:
            return None
        table = pa.concat_tables(predictions.tables())
        keys = {"repeats"} if "targets" in result else {"classes", "repeats", "positive", "ordinal"}
        if "repeat" not in table.column_names or not keys <= result.keys():
            return None
        return cls(
            result, [table.filter(pc.equal(table["repeat"], repeat)) for repeat in range(result["repeats"])]
        )

    def of_target(self, name: str) -> "StoredEvaluation | None":
        results = self.result.get("targets", {"": self.result})
        if name not in results:
            return None
        return StoredEvaluation(results[name], [of_target(table, name, results) for table in self.tables])

    @property
    def classes(self) -> tuple[str, ...]:
        own = own_columns(self.tables[0].schema)
        return tuple(name for name in self.result["classes"] if f"p_{name}" in own)

    @property
    def has_row_numbers(self) -> bool:
        ids, rows = self.tables[0]["id"], self.result["rows"] + self.result["skipped"]
        rows += self.result.get("known") or 0
        return bool(ids.type == pa.int64() and pc.min(ids).as_py() >= 0 and pc.max(ids).as_py() < rows)

    @property
    def goal(self) -> Goal | None:
        return Goal(**self.result["decision"]["asked"]) if "decision" in self.result else None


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
