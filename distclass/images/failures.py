"""The codes with which the error of a failed image ends. What is tried again depends on them, not on the wording."""

from typing import Any, Literal, get_args

Code = Literal["image", "extractor", "limit", "unreadable", "memory", "timeout", "crash"]
# The cause lies outside the file, so another try may succeed.
PASSING: tuple[Code, ...] = ("unreadable", "memory", "timeout", "crash")


def coded(code: Code, text: object = "") -> str:
    return f"{text} [{code}]"


def have_code(texts: Any, codes: tuple[Code, ...] = get_args(Code)) -> Any:
    """Mark the errors, or the warnings that quote one, that have one of these codes."""
    import pyarrow.compute as pc  # which a decoding process does without

    return pc.match_substring_regex(texts, rf" \[({'|'.join(codes)})\]").fill_null(False)
