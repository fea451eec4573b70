"""Judge from a table's first rows which columns would leak the label or cannot be learned from."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import quoted
from distclass.inputs.tables import cells, keys
from distclass.inputs.tables.columns import Batch, Columns, Request, block_rows

MOST_ROWS = 10_000
FEWEST_ROWS = 200

DROPPED = "named by --drop"
HELD_OUT = "named by --hold-out"
ROW_NAMES = "row names"
DIAGNOSTICS = "PyRadiomics diagnostics"
EMPTY = "empty"
COUNTER = "a row counter"
DATES = "dates or times"
NEAR_UNIQUE = "text that differs in nearly every row"
LISTS = "lists of numbers, spelled as text"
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


class Sample:
    """A fixed number of rows, so that no judgement depends on how the source is cut into batches."""

    def __init__(
        self, source: Columns, features: Sequence[str], roles: Iterable[str | None], is_needed: bool = True
    ) -> None:
        columns = list(dict.fromkeys([*features, *filter(None, roles)]))
        self._source, self._columns = source, set(columns)
        self._size = min(MOST_ROWS, max(FEWEST_ROWS, block_rows(len(columns))))
        self._batches: list[Batch] = []
        self.rows = 0
        for batch in source.batches(Request(columns)) if is_needed else ():
            self._batches.append(batch)
            self.rows += batch.rows
            if self.rows > self._size:
                break
        self.is_whole = is_needed and self.rows <= self._size
        # Each feature's values that are not missing; text is without padding.
        self.values = {name: self._first([b.columns[name] for b in self._batches]) for name in features}
        if self.rows > self._size and (empty := [name for name in features if not len(self.values[name])]):
            self._look_further(empty)

    def batches(self, request: Request) -> Iterator[Batch]:
        """Yield all of the source, which is not read again if the sample holds it."""
        is_held = self.is_whole and self._columns.issuperset(request.columns)
        return iter(self._batches) if is_held else self._source.batches(request)

    def declares_categories(self, name: str) -> bool:
        return name in self._source.categorical or any(
            pa.types.is_dictionary(batch.columns[name].type) for batch in self._batches
        )

    def _first(self, pieces: list[pa.Array]) -> pa.Array:
        return _present(cells.joined(pieces)[: self._size])

    def _look_further(self, empty: Sequence[str]) -> None:
        """Find the first values of columns that start with a long gap."""
        found: dict[str, list[pa.Array]] = {name: [] for name in empty}
        for batch in self._source.batches(Request(empty)):
            for name in empty:
                found[name].append(_present(cells.decoded(batch.columns[name])))
            if not (empty := [name for name in empty if sum(map(len, found[name])) < self._size]):
                break
        self.values |= {name: self._first(pieces) for name, pieces in found.items()}

    def counts_to_the_end(self, name: str) -> bool:
        """Tell whether a column goes up by one in every row, also after the sample."""
        last = np.empty(0)
        for batch in self.batches(Request([name], frozenset([name]))):
            values = cells.decoded(batch.columns[name])
            numbers = values if cells.is_number(values.type) else cells.plain_numbers(cells.tidy(values))
            if numbers is None:
                return False
            run = np.concatenate([last, cells.as_floats(numbers)])
            if not np.array_equal(run[1:], run[:-1] + 1):
                return False
            last = run[-1:]
        return True


def _present(values: pa.Array) -> pa.Array:
    if cells.is_text(values.type):
        return cells.tidy(values).drop_null()
    if pa.types.is_floating(values.type):
        return values.filter(pa.array(~np.isnan(cells.as_floats(values))))
    return values.drop_null()


def by_name(name: str) -> str | None:
    if _ROW_NAMES.fullmatch(name):
        return ROW_NAMES
    return DIAGNOSTICS if name.casefold().startswith("diagnostics_") else None


def is_identity(name: str, values: pa.Array) -> bool:
    """Tell whether a column names patients. One of few values is judged later, beside the labels."""
    return keys.names_identity(name) and len(pc.unique(values)) >= keys.fewest_ids(name)


def of_text(text: pa.Array) -> str | None:
    distinct = len(pc.unique(text))
    if cells.all_match(text, _DATE):
        return DATES
    if distinct > 2 * _FEWEST_TO_JUDGE and cells.matches(text, _WITH_UNIT).true_count > 0.9 * len(text):
        return WITH_UNITS
    share = 0.9 if distinct <= 100 else 0.5
    if distinct < _FEWEST_TO_JUDGE or distinct < share * len(text):
        return None
    return LISTS if cells.matches(text, _LIST).true_count > 0.9 * len(text) else NEAR_UNIQUE


def is_named_counter(name: str) -> bool:
    return _COUNTER_NAME.search(name) is not None


def of_numbers(name: str, values: pa.Array, sample: Sample) -> str | None:
    named_so = is_named_counter(name)
    if len(values) < (3 if named_so else 2 * _FEWEST_TO_JUDGE):
        return None
    if pa.types.is_floating(values.type) and not named_so:
        return None
    numbers = values if cells.is_number(values.type) else cells.plain_numbers(values)
    if numbers is None:
        return None
    run = cells.as_floats(numbers)
    if not (np.isfinite(run).all() and np.array_equal(run, np.floor(run))):
        return None
    if named_so and len(run) >= 2 * _FEWEST_TO_JUDGE and len(np.unique(run)) == len(run):
        return COUNTER  # shuffled or filtered, it still tells how the cases were collected
    return COUNTER if (np.diff(run) == 1).all() and sample.counts_to_the_end(name) else None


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
