"""A client of our own on somebody else's cluster."""

import json
import logging
import os
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client, Security
from distributed.comm import get_address_host, parse_address

from distclass.cluster.watchdog import LEAST_SILENCE_SECONDS, in_background
from distclass.errors import DistclassError, InputError

_CONNECT_SECONDS, _CLOSE_SECONDS = 30, 2
_LOGGERS = ("distributed", "distributed.client", "tornado", "asyncio")
_SILENT = logging.CRITICAL + 1
_TLS_KEYS = (
    "Name their files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE and DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT."
)


@contextmanager
def remote_client(address: str | None, scheduler_file: str | None, timeout: float) -> Iterator[Client]:
    """TLS keys come from Dask's own configuration."""
    address = address or _address_in(os.fspath(scheduler_file or ""))
    _refuse_unusable(address)
    with ExitStack() as quiet:
        quiet.enter_context(_without_dask_logs())
        client = _open(address, min(timeout, _CONNECT_SECONDS))
        try:
            yield client
        finally:
            # With a lost scheduler, closing may go on for long after we have stopped waiting, and log too.
            quiet.callback(client.close)
            wait([in_background(quiet.pop_all().close)], _CLOSE_SECONDS)


def _address_in(scheduler_file: str) -> str:
    """Dask would wait for ever for a file that is absent."""
    try:
        return str(json.loads(Path(scheduler_file).read_bytes())["address"])
    except FileNotFoundError as error:
        raise InputError(
            f"There is no scheduler file {scheduler_file!r}. Start the scheduler first."
        ) from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{scheduler_file!r} cannot be read as a scheduler file. `dask scheduler --scheduler-file` writes one."
        ) from error


def _refuse_unusable(address: str) -> None:
    """A `Client` that fails on these is left half made, and prints a traceback when it is collected."""
    try:
        get_address_host(address)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{address!r} is not a scheduler's address. It should be tcp://HOST:PORT or tls://HOST:PORT."
        ) from error
    try:
        keys = Security().get_connection_args("client")
    except OSError as error:
        raise InputError(f"The TLS keys cannot be loaded ({error}). {_TLS_KEYS}") from error
    is_tls = parse_address(address)[0] in ("tls", "wss")
    if is_tls and keys["ssl_context"] is None:
        raise InputError(f"{address!r} needs TLS keys, and none are configured. {_TLS_KEYS}")
    if keys["require_encryption"] and address.startswith("tcp://"):
        raise InputError(
            f"Dask's configuration requires encryption, so {address!r} should begin with tls://."
        )


def _open(address: str, patience: float) -> Client:
    opening = in_background(Client, address, set_as_default=False, timeout=patience)
    try:
        # Dask's own timeout gives the better reason, but does not cover a scheduler that accepts and is silent.
        return opening.result(max(patience + 1, LEAST_SILENCE_SECONDS))
    except (OSError, RuntimeError) as error:
        raise DistclassError(
            f"No Dask scheduler accepts this client at {address!r} ({str(error) or 'no answer'}). "
            "Check the address, and for tls:// the keys in Dask's configuration."
        ) from error


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a lost connection as a stream of tracebacks. We report it once, as an error."""
    loggers = map(logging.getLogger, _LOGGERS)
    # One that is silent already is for another job to restore.
    levels = {logger: logger.level for logger in loggers if logger.level != _SILENT}
    for logger in levels:
        logger.setLevel(_SILENT)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
