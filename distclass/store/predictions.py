"""A folder of predictions: numbered Parquet parts with one schema, and an empty _SUCCESS."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distclass.errors import InputError
from distclass.store.formats import is_stamped, refuse_newer, stamp
from distclass.store.location import Location
from distclass.store.publish import Output

KIND = "predictions"
SUCCESS = "_SUCCESS"
_PART = re.compile(r"part-\d{8,}\.parquet")
_FOOTER_KEY = b"distclass"


def part_name(number: int) -> str:
    return f"part-{number:08d}.parquet"


def write_part(folder: Location, number: int, count: int, table: pa.Table, model_id: str | None) -> None:
    """Built in memory and written in one piece: a streamed upload that fails would leave a cut part."""
    footer = json.dumps({**stamp(KIND), "part": number, "parts": count, "model_id": model_id})
    repetitive = [
        field.name for field in table.schema if not pa.types.is_floating(field.type) and field.name != "id"
    ]
    buffer = pa.BufferOutputStream()
    table = table.replace_schema_metadata({_FOOTER_KEY: footer})
    pq.write_table(table, buffer, use_dictionary=repetitive, write_page_checksum=True)
    (folder / part_name(number)).write_bytes(buffer.getvalue().to_pybytes())


def mark_complete(folder: Location, count: int) -> None:
    _require_parts(folder, count)
    (folder / SUCCESS).write_bytes(b"")


def is_predictions(location: Location) -> bool:
    try:
        return is_stamped(_footer(location / part_name(0)), KIND)
    except InputError:
        return False


def _is_only_predictions(location: Location) -> bool:
    return all(name == SUCCESS or _PART.fullmatch(name) for name in location.children()) and is_predictions(
        location
    )


OUTPUT = Output("predictions", _is_only_predictions, SUCCESS)


@dataclass(frozen=True)
class Predictions:
    location: Location
    parts: int
    model_id: str | None

    @classmethod
    def open(cls, location: Location) -> "Predictions":
        footer = _footer(location / part_name(0))
        if not is_stamped(footer, KIND) or not isinstance(footer.get("parts"), int):
            raise InputError(f"{location!r} is not a folder of predictions from distclass.")
        refuse_newer(footer, location)
        if not (location / SUCCESS).exists():
            raise InputError(f"{location!r} is incomplete: it has no {SUCCESS}. Run the prediction again.")
        _require_parts(location, footer["parts"])
        return cls(location, footer["parts"], footer.get("model_id"))

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (read_part(self.location, number, self.parts, columns) for number in range(self.parts))


def read_part(folder: Location, number: int, count: int, columns: Sequence[str] | None = None) -> pa.Table:
    """One part, with those of `columns` that it has. Its checksums and its place are checked."""
    location = folder / part_name(number)
    try:
        with location.open() as file:
            part = pq.ParquetFile(file, page_checksum_verification=True)
            footer = _parsed_footer(part)
            names = None if columns is None else [name for name in columns if name in part.schema_arrow.names]
            table = part.read(names, use_threads=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{location!r} is damaged: {error}") from error
    if (footer.get("part"), footer.get("parts")) != (number, count):
        raise InputError(f"{location!r} is not part {number} of {count}: it belongs to another run.")
    return table


def _require_parts(folder: Location, count: int) -> None:
    found, expected = set(folder.children()) - {SUCCESS}, set(map(part_name, range(count)))
    if absent := sorted(expected - found):
        raise InputError(f"{folder!r} lacks {absent[0]}, one of its {count:,} parts.")
    if stray := sorted(name for name in found - expected if name.endswith(".parquet")):
        raise InputError(f"{folder!r} holds {stray[0]!r}, which is not one of its {count:,} parts.")


def _footer(part: Location) -> dict[str, Any]:
    try:
        with part.open() as file:
            return _parsed_footer(pq.ParquetFile(file))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{part!r} cannot be read: {error}") from error


def _parsed_footer(part: pq.ParquetFile) -> dict[str, Any]:
    footer = json.loads((part.schema_arrow.metadata or {}).get(_FOOTER_KEY, "{}"))
    return footer if isinstance(footer, dict) else {}
