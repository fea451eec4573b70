"""Convert JSON records with pyarrow, and the files of Stata and SAS with pandas."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.conversion.blocks import Blocks
from distclass.inputs.tables.conversion.frames import convert_frames
from distclass.inputs.tables.conversion.streams import open_bytes, read_text, refusing_damage
from distclass.store.location import Location

_HEADER = b"HEADER RECORD*******"
_VERSION_5 = {b"LIBV8  ": b"LIBRARY", b"MEMBV8 ": b"MEMBER ", b"DSCPTV8": b"DSCRPTR"}
_XPORT_ZERO = 16.0**-65  # as pandas reads a zero


def convert_json(location: Location, options: ReadOptions, _stated: str | None) -> Blocks:
    """Read JSON Lines, or one array of objects."""
    from pyarrow.json import ParseOptions, read_json
    from pyarrow.json import ReadOptions as Pieces

    def tables() -> Iterator[pa.Table]:
        pieces = read_text(location, options["encoding"])
        with refusing_damage(location, ValueError, RecursionError):
            if (first := next(pieces, "")).lstrip().startswith("["):
                first = "\n".join(map(json.dumps, json.loads(first + "".join(pieces))))
            for text in chain([first], filter(str.strip, pieces)):
                content = text.encode()
                whole = Pieces(use_threads=False, block_size=len(content) + 1)
                table = read_json(io.BytesIO(content), whole)
                # Text stays text, though it may look like a time.
                times = {each.name: pa.string() for each in table.schema if pa.types.is_timestamp(each.type)}
                if times:
                    as_text = read_json(io.BytesIO(content), whole, ParseOptions(pa.schema(times)))
                    table = as_text.select(table.column_names)
                yield table

    return Blocks(str(location), tables())


def convert_statistics(location: Location, options: ReadOptions, _stated: str | None) -> Blocks:
    """Read a file of Stata, in which labelled values are categories, or of SAS."""
    import pandas as pd

    with open_bytes(location) as stream, refusing_damage(location, Exception):
        content, encoding = stream.read(), options["encoding"]
        if content.startswith(_HEADER):
            frame = _read_xport(content, encoding or "utf-8")
        elif content.startswith(bytes(12)):
            frame = pd.read_sas(io.BytesIO(content), format="sas7bdat", encoding=encoding or "infer")
        else:
            frame = pd.read_stata(io.BytesIO(content), order_categoricals=False)
    return convert_frames(str(location), [frame])


def _read_xport(content: bytes, encoding: str) -> Any:
    """pandas knows version 5. Version 8, which R and Python write, differs in its headers and has longer names."""
    import pandas as pd

    start, is_new = content.find(_HEADER + b"NAMSTV8") + 80, content.startswith(_HEADER + b"LIBV8")
    for new, old in _VERSION_5.items():
        content = content.replace(_HEADER + new, _HEADER + old, 1)
    labels_and_start = rb"(?s)(HEADER RECORD\*{7}LABELV.*?)?HEADER RECORD\*{7}OBSV8.{55}"
    content = re.sub(
        labels_and_start, _HEADER + b"OBS     HEADER RECORD!!!!!!!" + b"0" * 30 + b"  ", content, count=1
    )
    frame = pd.read_sas(io.BytesIO(content), format="xport", encoding=encoding).replace(_XPORT_ZERO, 0.0)
    if is_new:
        places = (start + 140 * at + 88 for at in range(frame.shape[1]))
        frame.columns = [content[at : at + 32].decode(encoding).strip("\0 ") for at in places]
    return frame
