"""Tells a fault of the storage from its answer about a file, and repeats the requests that meet a fault.

The S3 client also retries by itself. `config_kwargs = { retries = { total_max_attempts = 10 } }` in a job's
[storage] changes how often.
"""

import errno
import tarfile
import threading
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar

from distclass.errors import DistclassError, StorageError
from distclass.store.urls import unsigned_text

if TYPE_CHECKING:
    from distclass.store.location import Location

T = TypeVar("T")
RETRY_PAUSES: tuple[float, ...] = (0.2, 1.0, 4.0)
# A client that backs off by itself, as S3's does, uses this up in one try, so the two do not multiply.
_PATIENCE_SECONDS = 15
_ONE_AT_A_TIME = threading.RLock()

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# By name, since not every system has them all
_MOUNT_FAULTS = {
    *("EIO", "EREMOTEIO", "ESTALE", "ETIMEDOUT", "ECOMM", "ENOLINK", "ENOTCONN"),
    *("ECONNABORTED", "ECONNREFUSED", "ECONNRESET", "EHOSTDOWN", "EHOSTUNREACH", "ENETDOWN", "ENETUNREACH"),
}
_ANSWERS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidAccessKeyId", "RequestTimeTooSkewed", "SignatureDoesNotMatch")
_MISUSE = (ValueError, TypeError, LookupError, NotImplementedError)
DAMAGED_CONTAINER = (zipfile.BadZipFile, tarfile.TarError, zlib.error)  # behind zip:// or tar://


def is_fault(place: "Location", error: BaseException) -> bool:
    """Tell whether the storage failed, as opposed to answering that a file is absent, forbidden or too much."""
    if place.is_local:
        return isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _MOUNT_FAULTS
    if place.is_web and isinstance(error, FileNotFoundError) and error.__cause__:
        # fsspec reports every failure to describe a URL as an absent file.
        status = getattr(error.__cause__, "status", 500)
        return not isinstance(error.__cause__, ValueError) and (status >= 500 or status in (408, 429))
    if isinstance(error, _ANSWERS):
        return s3_code(error) in _BAD_CREDENTIALS
    if isinstance(error, OSError):
        return error.errno not in (*NO_ROOM, errno.EROFS, errno.ENAMETOOLONG)
    # Each client has its own types for a lost connection.
    return not isinstance(error, _MISUSE + DAMAGED_CONTAINER)


def retried(
    place: "Location",
    request: Callable[[], T],
    doing: str = "read",
    is_fault: Callable[["Location", BaseException], bool] = is_fault,
) -> T:
    """Make a request that is safe to repeat. A fault that lasts becomes a StorageError; other errors pass."""
    failures: list[float] = []
    while True:
        try:
            with nullcontext() if place.is_thread_safe else _ONE_AT_A_TIME:
                return request()
        except (DistclassError, MemoryError):
            raise
        except Exception as error:
            name_if_full(error, place)
            if not is_fault(place, error):
                if isinstance(error, PermissionError) and s3_code(error) and not error.filename:
                    raise PermissionError(errno.EACCES, str(error), str(place)) from error  # to name the path
                raise
            if s3_code(error) == "PreconditionFailed":  # an open file asks for the version that it began with
                raise replaced(place) from error
            failures.append(time.monotonic())
            if len(failures) > len(RETRY_PAUSES) or failures[-1] - failures[0] > _PATIENCE_SECONDS:
                raise StorageError(
                    f"The storage failed {len(failures)} times to {doing} {place!r} ({unsigned_text(_cause(error))}). "
                    "Run again when it works."
                ) from error
            time.sleep(RETRY_PAUSES[len(failures) - 1])


def name_if_full(error: BaseException | None, place: "Location") -> None:
    """Give the error of a full disk a path. A failed write knows only its file descriptor."""
    if isinstance(error, OSError) and error.errno in NO_ROOM and not error.filename:
        error.filename = str(place)


def replaced(place: "Location") -> StorageError:
    return StorageError(f"{place!r} was replaced while it was being read. Run again.")


def s3_code(error: BaseException | None) -> str | None:
    """Find the code of an S3 server's refusal, which s3fs keeps in the cause of the error that it raises."""
    while error is not None:
        if isinstance(response := getattr(error, "response", None), dict):
            return str(response.get("Error", {}).get("Code"))
        error = error.__cause__
    return None


def _cause(error: BaseException) -> str:
    if code := s3_code(error):
        return f"{code}: {getattr(error, 'strerror', None) or error}"
    if isinstance(error, FileNotFoundError) and error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".removesuffix(": ")
