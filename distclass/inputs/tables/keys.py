"""Keys: the columns that may say which rows are one patient's. They are read as hashes, and are no features."""

import re
from collections.abc import Mapping
from itertools import starmap, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import USUAL_KEYS, folded
from distclass.store.schema import PATIENT_TAG, KeyKind, key_column

MOST_KEYS = 50
MARKS = r"-_.,;:+=#~ ()\[\]"  # between the words of a name
FEWEST_VALUES = 10  # of a key that is told from a category by its values alone
MANY_VALUES = 20  # and of one that may as well number the sites, or each patient's lesions

_PERSON = "patient(?:en)?|paciente|proband|subject|participant|person|individual|donor"
_ID = "id|uid|uuid|identifier|key"
_NUMBER = f"{_ID}|no|nr|nbr|num|number|code|name"
_PATIENT = re.compile(
    rf"(.* )?({_PERSON}|u?subj|pat|pt|animal) ?({_NUMBER})|(({_ID}) ?)?({_PERSON})|(.* )?mrn|pid|subj"
)
_RECORD = re.compile(rf"(.* )?((lesion|record|case|study) ?({_ID})|(record|case) ?(no|nr|number))")
_WHOLE_NUMBER = r"^-?\d{1,18}(\.0*)?$"
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*([eE]-\d+)?$"
_URL_SECRETS = r"(://)(?:[^/]*@)?([^?]*).*"
_ENDING = r"\.([A-Za-z]{2,6}\d?|[A-Za-z]\d[A-Za-z]?)"
_NO_CODE = r"[\s@]|^\d+\W\d+\W\d+|^[[:xdigit:]]{8}-[[:xdigit:]]{4}-"  # prose, addresses, dates and UUIDs
WORDS = " (words)"  # ends the name of such a key


def names_patient(column: str) -> bool:
    """Tell whether a column is named like a patient: `PatientID`, `subject`, `mrn`, but not `patient_age`."""
    return column == PATIENT_TAG or _PATIENT.fullmatch(_words(column)) is not None


def names_identity(column: str) -> bool:
    """Tell whether a column is named like the id of a patient, a lesion or a record."""
    return names_patient(column) or _RECORD.fullmatch(_words(column)) is not None


def fewest_ids(column: str) -> int:
    """Give the number of values from which a column that is named like an identity is one, whatever its labels."""
    return FEWEST_VALUES if names_patient(column) else MANY_VALUES


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().casefold()


def key_hashes(values: pa.Array) -> pa.Array:
    """Hash each value, whatever its letter case and padding: P07 is p07, and the text 007 is the number 7.

    Stores and models hold these hashes, so they never change. Null stays null.
    """
    from pandas.util import hash_array

    def hash_numbers(numbers: np.ndarray) -> np.ndarray:
        return np.asarray(hash_array(numbers) + hash_array(~numbers))  # either alone can be reversed

    if pa.types.is_signed_integer(values.type):
        hashes = hash_numbers(values.cast(pa.int64()).fill_null(0).to_numpy())
        return pa.array(hashes.view(np.int64), mask=np.asarray(values.is_null()))
    encoded = cells.as_text(_whole_if_possible(values)).dictionary_encode()
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(encoded.dictionary, "NFKC")))
    hashes = hash_array(text.to_numpy(zero_copy_only=False), categorize=False)
    is_number = cells.matches(text, _WHOLE_NUMBER)
    numbers = pc.replace_substring_regex(text.filter(is_number), r"\.0*$", "").cast(pa.int64())
    hashes[np.asarray(is_number)] = hash_numbers(numbers.to_numpy())
    return pa.array(hashes.view(np.int64)).take(encoded.indices)


def _whole_if_possible(values: pa.Array) -> pa.Array:
    """Turn floats into integers if they are whole. Arrow would spell a long one as 1.2e+10."""
    if not pa.types.is_floating(values.type):
        return values
    try:
        return pa.array(cells.as_floats(values), from_pandas=True).cast(pa.int64())
    except pa.ArrowInvalid:
        return values


def name_parts(names: pa.Array, pattern: str) -> pa.Array:
    """Find in each path, less its ending, what the named groups of a pattern match."""
    stems = pc.replace_substring_regex(cells.as_text(names), rf"{_ENDING}(\.gz)?$", "")
    found = pc.extract_regex(pc.replace_substring(stems, "\\", "/"), pattern)
    return pc.binary_join_element_wise(*found.flatten(), "")


def keys_in(name: str, values: pa.Array, is_dropped: bool) -> dict[str, KeyKind]:
    """Say what an unused column may be, by its first values. Fractions are measurements, and a few in turn categories.

    The text of a dropped column is never kept.
    """
    text = _text(values[:1000]).drop_null()

    def are_mostly(pattern: str) -> bool:
        return bool(cells.matches(text, pattern).true_count > len(text) / 2)

    is_changed = pc.not_equal(text[1:], text[:-1])
    if len(text.unique()) < FEWEST_VALUES < is_changed.true_count / 2 or are_mostly(_FRACTION):
        return {}
    is_file = folded(name) in USUAL_KEYS or are_mostly(rf"^[^@]*{_ENDING}$")
    if is_file and not is_dropped:
        return {name: "path"}
    text = text if is_file else text.filter(pc.invert(cells.matches(text, _NO_CODE)))
    varying = [words for words in zip_longest(*_split(text).to_pylist()) if len({*words} - {None}) > 1]
    return {name: "column", name + WORDS: "words"} if len(varying) > 1 else {name: "column"}


def _split(text: pa.Array) -> pa.Array:
    return pc.split_pattern_regex(text, rf"[{MARKS}/\\]+")


def source_of(key: str, kind: KeyKind) -> str:
    return key.removesuffix(WORDS) if kind == "words" else key


def key_sources(keys: Mapping[str, KeyKind]) -> list[str]:
    """Name the columns that some keys are read from."""
    return list(dict.fromkeys(starmap(source_of, keys.items())))


def key_columns(keys: Mapping[str, KeyKind], columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Make a block's columns of keys. A path stays text, less any password or signature; a code's words are hashed."""

    def values(own: pa.Array, kind: KeyKind) -> pa.Array:
        if kind == "path":
            return pc.replace_substring_regex(_text(own), _URL_SECRETS, r"\1\2")
        if kind == "words":
            words = _split(_text(own))
            hashes = pc.bit_wise_and(key_hashes(words.values), 2**40 - 1).cast(pa.string())
            return pc.binary_join(pa.ListArray.from_arrays(words.offsets, hashes, mask=words.is_null()), "_")
        return key_hashes(own if pa.types.is_signed_integer(own.type) else _text(own))

    return {key_column(name): values(columns[source_of(name, kind)], kind) for name, kind in keys.items()}


def no_keys(keys: Mapping[str, KeyKind]) -> dict[str, pa.Array]:
    """Make the key columns of a block without rows."""
    return key_columns(keys, dict.fromkeys(key_sources(keys), pa.nulls(0, pa.string())))


def _text(values: pa.Array) -> pa.Array:
    """Give the cells as text. An unused column may hold anything, and what has no text counts as missing."""
    try:
        return cells.tidy(_whole_if_possible(values))
    except pa.ArrowException:
        return pa.nulls(len(values), pa.string())
