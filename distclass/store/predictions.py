"""A folder of predictions: numbered Parquet parts with one schema, and an empty _SUCCESS; and their changes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distclass.errors import InputError
from distclass.store.formats import Format, Json, footer_of, read_footer
from distclass.store.location import Location
from distclass.store.publish import Output, publish_file

FORMAT = Format("predictions", 2)
CHANGES_FORMAT = Format("changes", 1)
SUCCESS = "_SUCCESS"
_SAMPLED_IDS = 256
_PART = re.compile(r"part-\d{8,}\.parquet")


def part_name(number: int) -> str:
    return f"part-{number:08d}.parquet"


def own_columns(schema: pa.Schema) -> list[str]:
    """List the columns that come before those of --keep, which may bear a name that this model has no use for."""
    return list(takewhile("model_id".__ne__, schema.names))


def write_part(
    folder: Location, number: int, count: int, table: pa.Table, model_id: str | None, **footer: Any
) -> None:
    content = _encoded(table, {"part": number, "parts": count, "model_id": model_id, **footer})
    (folder / part_name(number)).write_bytes(content)


def movable_part(table: pa.Table, model_id: str | None, is_last: bool, seen: Mapping[str, Any]) -> bytes:
    """Encode a part that does not say where it stands, so that later runs can take it as it is."""
    counts = {"seen": seen} if seen else {}
    return _encoded(table.combine_chunks(), {"last": is_last, "model_id": model_id, **counts})


def _encoded(table: pa.Table, footer: dict[str, Any]) -> bytes:
    """Floats and random ids hardly shrink, and to compress them would take most of the time."""
    others = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    compression = dict.fromkeys([*others, *(f"{name}.list.element" for name in others)], "snappy")
    compression |= {"source_version": "zstd"} if "source_version" in others else {}  # which halves a hash
    if table["id"].type == pa.string():
        sample = "".join(table["id"][:_SAMPLED_IDS].drop_null().to_pylist()).encode()
        compression["id"] = "snappy" if len(pa.compress(sample, "snappy")) < 0.9 * len(sample) else "none"
    repetitive = [name for name in others if name not in ("id", "source_version")]
    return FORMAT.parquet(
        table, footer, use_dictionary=repetitive, compression=compression, write_page_checksum=True
    )


def write_changes(target: Location, table: pa.Table) -> None:
    publish_file(target, CHANGES_FORMAT.parquet(table, {}, write_page_checksum=True))


def looks_like_predictions(folder: Location) -> bool:
    """Tell whether a folder is meant to be predictions, though they may be damaged."""
    return (folder / SUCCESS).exists() or (folder / part_name(0)).exists()


def mark_complete(folder: Location, count: int) -> None:
    _require_parts(folder, count)
    (folder / SUCCESS).write_bytes(b"")


def _bears(kind: Format, file: Location) -> bool:
    try:
        return kind.is_on(read_footer(file))
    except InputError:
        return False


def _is_only_predictions(folder: Location) -> bool:
    only_parts = all(name == SUCCESS or _PART.fullmatch(name) for name in folder.children())
    return only_parts and _bears(FORMAT, folder / part_name(0))


OUTPUT = Output("predictions", _is_only_predictions, SUCCESS)
CHANGES_OUTPUT = Output("a file of changes", lambda file: _bears(CHANGES_FORMAT, file))


@dataclass(frozen=True)
class Predictions:
    location: Location
    parts: int
    model_id: str | None

    @classmethod
    def open(cls, location: Location) -> "Predictions":
        footer = FORMAT.accept(read_footer(location / part_name(0)), location)
        if footer is None or not isinstance(footer.get("parts", footer.get("last")), int):
            raise InputError(f"{location!r} is not a folder of predictions from distclass.")
        if not (location / SUCCESS).exists():
            raise InputError(f"{location!r} is incomplete: it has no {SUCCESS}. Run the prediction again.")
        count = footer["parts"] if "parts" in footer else _count_parts(location)
        _require_parts(location, count)
        return cls(location, count, footer.get("model_id"))

    def schema(self) -> pa.Schema:
        with (self.location / part_name(0)).open(read_ahead=False) as file:
            return pq.ParquetFile(file).schema_arrow

    def part(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        return read_part(self.location, number, self.parts, columns)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.part(number, columns) for number in range(self.parts))


def read_file(location: Location, columns: Sequence[str] | None = None) -> tuple[pa.Table, Json]:
    """Read those of some columns that a part has, and its footer. Its checksums are checked."""
    try:
        with location.open() as file:
            part = pq.ParquetFile(file, page_checksum_verification=True)
            names = None if columns is None else [name for name in columns if name in part.schema_arrow.names]
            return part.read(names, use_threads=False), footer_of(part)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{location!r} is damaged: {error}") from error


def read_part(folder: Location, number: int, count: int, columns: Sequence[str] | None = None) -> pa.Table:
    """Read a part as `read_file` does, and check its place too."""
    table, footer = read_file(location := folder / part_name(number), columns)
    place = {"last": number == count - 1} if "last" in footer else {"part": number, "parts": count}
    if any(footer.get(key) != value for key, value in place.items()):
        raise InputError(f"{location!r} is not part {number} of {count}: it belongs to another run.")
    return table


def _count_parts(folder: Location) -> int:
    """Only the last part says that it is. If the highest one does not, a further one is lacking."""
    highest = max(int(re.sub(r"\D", "", name)) for name in folder.children() if _PART.fullmatch(name))
    return highest + (1 if read_footer(folder / part_name(highest)).get("last") else 2)


def _require_parts(folder: Location, count: int) -> None:
    found, expected = set(folder.children()) - {SUCCESS}, set(map(part_name, range(count)))
    if absent := sorted(expected - found):
        raise InputError(f"{folder!r} lacks {absent[0]}, one of its {count:,} parts.")
    if stray := sorted(name for name in found - expected if name.endswith(".parquet")):
        raise InputError(f"{folder!r} holds {stray[0]!r}, which is not one of its {count:,} parts.")
