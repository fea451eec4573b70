"""Runs a verb for a command: its messages to stderr, its result to stdout, and its errors to an exit status."""

import json
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

import distclass
from distclass.cli import summaries
from distclass.cli.display import displaying, printable
from distclass.errors import DistclassError
from distclass.messages import quietly


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds like Ctrl-C so that nothing half-written stays."""


def execute(verb: str, summary: Callable[[dict[str, Any]], Iterator[str]], given: dict[str, Any]) -> None:
    as_json, quiet = given.pop("as_json"), given.pop("quiet")
    debug = given.pop("debug") or click.get_current_context().find_root().params["debug"]
    try:
        with _terminable(), displaying(debug), quietly(quiet):
            result = getattr(distclass, verb)(**given)
    except DistclassError as error:
        if as_json and (partial := getattr(error, "result", None)):
            click.echo(json.dumps(partial, allow_nan=False))
        _fail(str(error), error.exit_status, debug)
    except KeyboardInterrupt as error:
        _fail("Interrupted. Nothing was published.", 143 if isinstance(error, _Terminated) else 130, debug)
    except (OSError, MemoryError) as error:
        _fail(f"{type(error).__name__}: {error}", 1, debug)
    except Exception as error:
        _fail(f"{type(error).__name__}: {error} (--debug shows where)", 1, debug)
    if as_json:
        click.echo(json.dumps(result, allow_nan=False))
    elif not quiet:
        click.echo("\n".join(map(printable, (summaries.plan if result.get("dry_run") else summary)(result))))


def _fail(message: str, status: int, debug: bool) -> NoReturn:
    if debug:
        traceback.print_exc()
    click.echo(f"Error: {printable(' '.join(message.splitlines()))}", err=True)
    raise click.exceptions.Exit(status)


@contextmanager
def _terminable() -> Iterator[None]:
    def terminate(_signal: int, _frame: Any) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
