"""Gives a public function the keywords that a group of options declares."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast, get_args, get_type_hints

from distclass.messages import gathered_warnings, gathering, quietly
from distclass.options.parsing import options_of, parse

F = TypeVar("F", bound=Callable[..., Any])


def with_keywords(function: F) -> F:
    """List the keywords of `**options: Unpack[Group]` in the signature and the docstring, and check each call.

    The function gets every option of the group, converted, or else its default.
    """
    [group] = get_args(get_type_hints(function)["options"])
    signature, declared = inspect.signature(function), options_of(group)
    *arguments, _ = signature.parameters.values()

    @wraps(function)
    def call(*positional: Any, **given: Any) -> Any:
        named = {each.name: given.pop(each.name) for each in arguments if each.name in given}
        options = parse(group, given)
        with quietly(options["quiet"]):
            return function(*positional, **named, **options)

    types = get_type_hints(group)
    keywords = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=types[name]
        )
        for name, option in declared.items()
    ]
    cast(Any, call).__signature__ = signature.replace(parameters=[*arguments, *keywords])
    entries = "".join(
        f"{name} : default {option.default!r}\n{textwrap.indent(option.help, '    ')}\n"
        for name, option in declared.items()
    )
    call.__doc__ = (inspect.getdoc(function) or "").replace(
        "\nReturns\n", f"\nOther Parameters\n----------------\n{entries}\nReturns\n", 1
    )
    return cast(F, call)


def verb(function: F) -> F:
    """As `with_keywords`, and add to the result every warning that the call gave."""

    @wraps(function)
    def call(*positional: Any, **given: Any) -> Any:
        with gathering() as journal:
            result = function(*positional, **given)
            for name, own in result.get("targets", {}).items():
                own["warnings"] = gathered_warnings(result["targets"].keys() - {name})
            return result | {"warnings": journal.warnings}

    return with_keywords(cast(F, call))
