"""Which option suits which kind of DATA. Each is honoured, refused, or named in a warning."""

from collections.abc import Collection, Mapping
from typing import Any

from distclass.errors import InputError, quoted
from distclass.options.parsing import flag, given_as, warn_unused

# yes: honoured. no: refused. idle: it has no effect. sheet: honoured beside --label-file, and else refused.
# with: the same, beside --with. text: honoured beside --label-file, and else idle.
_TABLE = """
option          table   matrix  array   zarr    store   images  paths
label           yes     yes     no      yes     sheet   sheet   yes
targets         yes     yes     no      sheet   sheet   sheet   yes
id              yes     yes     no      yes     sheet   sheet   yes
group           yes     yes     no      yes     sheet   yes     yes
label_pattern   yes     yes     no      sheet   sheet   yes     yes
group_pattern   yes     yes     no      yes     yes     yes     yes
label_file      yes     yes     no      yes     yes     yes     yes
y               yes     yes     yes     yes     yes     no      yes
groups          yes     yes     yes     yes     yes     no      yes
where           yes     no      no      no      yes     sheet   yes
keep            yes     yes     no      sheet   yes     sheet   yes
drop            yes     yes     no      no      yes     no      no
missing         yes     yes     no      sheet   sheet   yes     yes
categorical     yes     yes     no      with    with    with    with
with_           no      no      no      sheet   sheet   sheet   yes
columns         yes     yes     no      no      no      sheet   yes
sheet           yes     yes     no      sheet   sheet   sheet   yes
format          yes     yes     idle    text    text    sheet   yes
encoding        yes     yes     idle    text    text    sheet   yes
exclude         no      no      no      no      no      yes     yes
case            no      no      no      no      no      yes     yes
case_pattern    no      no      no      no      no      yes     yes
extractor       no      no      yes     yes     yes     yes     yes
"""
_HEADER, *_ROWS = map(str.split, _TABLE.strip().splitlines())
SUITS = {kind: {row[0]: row[at] for row in _ROWS} for at, kind in enumerate(_HEADER) if at}

# The formats of a table or its sheet for which an option has a use, where not all have
FORMATS = {
    "encoding": "csv arff libsvm json sas",
    "sheet": "excel",
    "columns": "csv excel libsvm npy npz mat sparse",
}

# What each kind is, and what to do about an option that it refuses
_KINDS = {
    "table": (
        "a table",
        "If it names images, give --set images.column=NAME. If it holds features, ingest it first",
    ),
    "matrix": ("an array", "Choose its rows beforehand, or save it as Parquet or CSV"),
    **dict.fromkeys(("array", "zarr"), ("an array", "Pass y= and groups=, or a table")),
    "store": ("a feature store", "Give it to `ingest`, with the source"),
    **dict.fromkeys(
        ("images", "paths"), ("an archive of images", "Ingest them, then give it with the store")
    ),
}
_NEEDS = {"sheet": ("label_file", "--label-file"), "with": ("with_", "--with"), "text": ("label_file", "")}


def is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, tuple | list) and not value)


def check_suited(kind: str, options: Mapping[str, Any], data: str, settled: Collection[str] = ()) -> None:
    """Refuse or warn of the options that do not suit this kind of data. The `settled` ones repeat what is recorded."""
    _check_targets(options)
    for name, verdict in SUITS[kind].items():
        needed, partner = _NEEDS.get(verdict, (None, ""))
        if verdict == "yes" or not is_given(options[name]) or name in settled or (needed and options[needed]):
            continue
        given = f"{name}=" if name in ("y", "groups") else given_as(name, options[name])
        given = given.replace("--keep", options["keep_flag"], 1)
        if verdict not in ("idle", "text"):
            what, cure = _KINDS[kind]
            if partner:
                cure = f"{cure}, or add {partner}" if kind == "store" else f"To use it, add {partner}"
            elif name == "targets":
                cure = "Pass a table that has those columns"
            elif name in ("y", "groups"):
                cure = "Pass label_file="
            raise InputError(f"{given} cannot be applied to {data!r}, which is {what}. {cure}.")
        warn_unused([given], f"on {data!r}")


def _check_targets(options: Mapping[str, Any]) -> None:
    """Refuse a single label beside several, and targets that a model lacks."""
    asked, model = options["targets"], options["model_schema"]
    known = model.targets if model else asked
    for name in ("label", "label_pattern", "y") if known else ():
        if options[name] is not None:
            raise InputError(
                f"{'y=' if name == 'y' else flag(name)} is for a single label, and "
                f"{'the model has' if model else '--targets names'} the targets {quoted(known)}. Leave it out."
            )
    if other := [name for name in asked if name.casefold() not in map(str.casefold, known)]:
        cure = f"It has {quoted(known, most=12)}." if known else "Name its one label with --label."
        raise InputError(f"--targets {quoted(other)}: the model has no such target. {cure}")
