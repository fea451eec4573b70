"""Judge from a table's first rows which columns would leak the label or cannot be learned from."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import quoted
from distclass.inputs.tables import cells, keys
from distclass.inputs.tables.notation import plain_numbers
from distclass.inputs.tables.table import Table

DROPPED = "named by --drop"
HELD_OUT = "named by --hold-out"
ROW_NAMES = "row names"
DIAGNOSTICS = "PyRadiomics diagnostics"
EMPTY = "empty"
COUNTER = "a row counter"
DATES = "dates or times"
NEAR_UNIQUE = "text that differs in nearly every row"
LISTS = "lists of numbers, written as text"
WITH_UNITS = "numbers with units or signs around them"
IDENTITY = "named like the id of a patient or a record"
PATIENT_CODES = "a code for each patient, which would name them in the model"
PARTITION_KEY = "a partition key, which says where rows are kept"
EMPTY_WHERE_LABELLED = "empty in every labelled row"
LABEL_AGAIN = "the label again, with one value for each class"

# These are guesses about what may be a real feature, so they are warnings, each with its way out.
_WAY_OUT = {
    COUNTER: "If it names the rows, give it as --id.",
    DATES: "To use one, turn it into a number, such as an age.",
    NEAR_UNIQUE: "Give it as --id or --group if it is one, or keep it with --categorical.",
    LISTS: "Save the table as Parquet with a list column, or give each number a column.",
    WITH_UNITS: "Write plain numbers to use them, or keep the text with --categorical.",
    PATIENT_CODES: "If new cases share its values, keep it with --categorical.",
    PARTITION_KEY: "If it describes the cases, keep it with --categorical.",
    LABEL_AGAIN: "If it is known for a new case, keep it with --categorical.",
    EMPTY_WHERE_LABELLED: "To use one, put its values in the rows that have the label.",
}
_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(id|idx|row|no|nr|case|serial)\.?$|#$|^(row[\W_]?)?(index|number)$")
_ID_NAME = re.compile(r"([\W_](id|ID)|[a-z]I[Dd])$")  # not the texture feature glcm_Id
_DATE = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d\d?:\d\d.*)?$"
_WITH_UNIT = r"^([$€£] ?-?\d[\d.,]*|-?\d[\d.,]* ?(%|€|[\pL°][\pL/²³]{0,5})|\(\d[\d.,]*\))$"
# As Python, NumPy or SQL prints one, or bare
_LIST = r"^((\w*\()?[\[({]+\s*-?\.?\d[\d.eE+-]*[\s,;]|(-?[\d.]+([eE][+-]?\d+)?[\s,;|]+){3})"
_FEWEST_TO_JUDGE = 10


def by_name(name: str) -> str | None:
    if _ROW_NAMES.fullmatch(name):
        return ROW_NAMES
    return DIAGNOSTICS if name.casefold().startswith("diagnostics_") else None


def is_identity(name: str, values: pa.Array) -> bool:
    """Tell whether a column names patients. One of few values is judged later, beside the labels."""
    return keys.names_identity(name) and len(pc.unique(values)) >= keys.fewest_ids(name)


def of_text(text: pa.Array) -> str | None:
    distinct = len(pc.unique(text))
    if cells.all_match(cells.without(text, cells.MISSING).drop_null() or text, _DATE):
        return DATES
    if distinct > 2 * _FEWEST_TO_JUDGE and cells.matches(text, _WITH_UNIT).true_count > 0.9 * len(text):
        return WITH_UNITS
    share = 0.9 if distinct <= 100 else 0.5
    if distinct < _FEWEST_TO_JUDGE or distinct < share * len(text):
        return None
    return LISTS if cells.matches(text, _LIST).true_count > 0.9 * len(text) else NEAR_UNIQUE


def is_named_counter(name: str) -> bool:
    return _COUNTER_NAME.search(name) is not None


def of_numbers(table: Table, name: str, values: pa.Array) -> str | None:
    named_so = is_named_counter(name)
    if len(values) < (3 if named_so else 2 * _FEWEST_TO_JUDGE) or (
        pa.types.is_floating(values.type) and not named_so
    ):
        return None
    run = _floats(values)
    if not (np.isfinite(run).all() and np.array_equal(run, np.floor(run))):
        return None
    if named_so and len(run) >= 2 * _FEWEST_TO_JUDGE and len(np.unique(run)) == len(run):
        return COUNTER  # shuffled or filtered, it still tells how the cases were collected
    if not (np.diff(run) == 1).all():
        return None
    last = np.empty(0)
    for batch in table.scan([name]):  # it must go on counting after the first rows
        if not (np.diff(last := np.append(last[-1:], _floats(cells.decoded(batch.get(name))))) == 1).all():
            return None
    return COUNTER


def _floats(values: pa.Array) -> np.ndarray:
    """Give plain numbers as floats, and else a NaN."""
    numbers = values if cells.is_number(values.type) else plain_numbers(cells.tidy(values))
    return np.array([np.nan] * 2) if numbers is None else cells.as_floats(numbers)


def warn_of_codes(numeric: Mapping[str, pa.Array]) -> None:
    """Warn of numbers that are kept as features although they look like names."""
    codes = [name for name, values in numeric.items() if _ID_NAME.search(name) or _is_zero_padded(values)]
    if codes := [name for name in codes if not keys.names_identity(name)]:
        messages.warn(
            f"{quoted(codes)}: read as measurements, but may be codes. "
            "If so, give --id, --group, --categorical or --drop."
        )


def _is_zero_padded(values: pa.Array) -> bool:
    if not cells.is_text(values.type) or not pc.starts_with(values, "0").true_count:
        return False
    return cells.all_match(values[:1], r"^\d+$") and cells.matches(values, r"^0\d+$").true_count > 0


def announce(set_aside: Mapping[str, str]) -> None:
    by_reason = defaultdict(list)
    for name, reason in set_aside.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        text = f"Set aside {quoted(names)}: {reason}."
        if reason in _WAY_OUT:
            messages.warn(f"{text} {_WAY_OUT[reason]}")
        elif reason != DROPPED:
            messages.note(text)
