"""The stamp that says what a stored thing is and in which version of its format, in JSON and in Parquet."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distclass._version import __version__
from distclass.errors import InputError
from distclass.store.location import Location

Json = dict[str, Any]
_FOOTER_KEY = b"distclass"


@dataclass(frozen=True)
class Format:
    """A kind of stored thing. Each kind has a version of its own, and reads all of its earlier ones."""

    kind: str
    version: int

    def stamped(self, **content: Any) -> Json:
        return {
            "kind": self.kind,
            "format": self.version,
            "written_by": f"distclass {__version__}",
            **content,
        }

    def is_on(self, stored: Any) -> bool:
        """Tell whether this content bears the stamp of this kind, in any version."""
        return (
            isinstance(stored, dict)
            and stored.get("kind") == self.kind
            and isinstance(stored.get("format"), int)
        )

    def accept(self, stored: Any, location: Location) -> Json | None:
        """Return content of this kind, or None for any other. A newer version is refused."""
        if not self.is_on(stored):
            return None
        if stored["format"] > self.version:
            raise InputError(
                f"{location!r} is in {self.kind} format {stored['format']}, and distclass {__version__} reads "
                f"up to format {self.version}. Upgrade distclass to open it."
            )
        return dict(stored)

    def read(self, file: Location) -> Json | None:
        return self.accept(read_json(file), file)

    def on_schema(self, schema: pa.Schema, footer: Json) -> pa.Schema:
        return schema.with_metadata({_FOOTER_KEY: json.dumps(self.stamped(**footer))})

    def parquet(self, table: pa.Table, footer: Json, **writer_options: Any) -> bytes:
        """Build a stamped Parquet file in memory: a streamed upload that fails would leave a cut file."""
        buffer = pa.BufferOutputStream()
        stamped = table.replace_schema_metadata(self.on_schema(table.schema, footer).metadata)
        pq.write_table(stamped, buffer, **writer_options)
        return bytes(buffer.getvalue())


def footer_of(file: pq.ParquetFile) -> Json:
    footer = json.loads((file.schema_arrow.metadata or {}).get(_FOOTER_KEY, "{}"))
    return footer if isinstance(footer, dict) else {}


def read_footer(location: Location) -> Json:
    try:
        with location.open() as file:
            return footer_of(pq.ParquetFile(file))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{location!r} cannot be read: {error}") from error


def as_json(content: Json) -> bytes:
    return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def read_json(location: Location, absent: Any = None) -> Any:
    """The content; `absent` if there is no such file; None if it is not JSON."""
    try:
        return json.loads(location.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return absent
    except (IsADirectoryError, ValueError, RecursionError):
        return None
