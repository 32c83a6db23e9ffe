"""Failures that users can mend. Any other exception is a fault of ours, and keeps its traceback."""

import difflib
import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MACHINE_ERRNOS = frozenset(
    getattr(errno, name)
    for name in (
        *("EIO", "ENOMEM", "ENOSPC", "EDQUOT", "EMFILE", "ENFILE", "ESTALE", "ETIMEDOUT"),
        *("ENOTCONN", "EHOSTDOWN", "ECONNRESET", "ENODEV"),
    )
)
_FULL_DISK_BYTES = 256 << 10
_PATH_ERRNOS = (errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)


class BatchwrightError(Exception):
    """The base of Batchwright's errors. Its message names the cause and the remedy."""

    exit_code = 1

    def about(self, name: str) -> str:
        """The message, led by the name of the dataset that it concerns."""
        return str(self) if str(self).startswith(f"{name} ") else f"{name}: {self}"


class UsageError(BatchwrightError, ValueError):
    """Raised for a wrong argument or setting. It is also a `ValueError`."""

    exit_code = 2


class SourceError(BatchwrightError):
    """A source is missing, empty or unreadable as a whole."""


class MachineError(BatchwrightError):
    """A fault of the machine, not of the data, so another try may succeed."""

    exit_code = 75  # EX_TEMPFAIL


class Rejected(BatchwrightError):
    """Raised for a sample that cannot be used.

    `code` is the finding's code, and `message` gives the offending value and a remedy. During a
    build, it sets that one sample aside, and the build goes on.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def is_machine_fault(error: BaseException) -> bool:
    return isinstance(error, MemoryError | MachineError) or (
        isinstance(error, OSError) and error.errno in _MACHINE_ERRNOS
    )


@contextmanager
def explained(
    written: Path | None = None, passing: type[Exception] = BatchwrightError
) -> Iterator[None]:
    """Turns what the operating system refuses into a message with a remedy.

    Libraries report a full disk in many ways, some without its error number. So any failure counts
    as that if the folder `written` is left with no room, unless it is one of ours, or `passing`.
    """
    try:
        try:
            yield
        except Exception as error:
            if written and not isinstance(error, BatchwrightError | passing) and is_full(written):
                raise disk_full(written) from error
            raise
    except MemoryError as error:
        raise MachineError("Out of memory. Use fewer --workers, or a larger machine.") from error
    except OSError as error:
        where = f" at {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise BatchwrightError(
                f"The disk is full{where}. Make room (`batchwright clean` and `dvc gc` may help) "
                "and run again: finished work is kept."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise BatchwrightError(f"{error.strerror}{where}. Check its permissions.") from error
        if error.errno in _PATH_ERRNOS and where:
            raise UsageError(f"{error.strerror}{where}. Check that path.") from error
        if is_machine_fault(error):
            raise MachineError(
                f"{error.strerror}{where}. Check the disk or the network, and run again."
            ) from error
        raise


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_DISK_BYTES
    return False


def disk_full(path: Path) -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


@contextmanager
def decoding(code: str, what: str, remedy: str) -> Iterator[None]:
    """Blames the sample for whatever a third-party decoder raises, short of a machine fault.

    Wrap only the decoder's own calls, so that our mistakes still stop the run. `what` is a
    relative path or a name: the message is tracked, and must be the same in every folder.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, BatchwrightError) or is_machine_fault(error):
            raise
        raise Rejected(code, f"Cannot read {what}: {_reason(error)}. {remedy}") from error


def _reason(error: Exception) -> str:
    """A decoder's complaint, unless it holds a path or an address that differs between runs."""
    text = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
    if not text or "0x" in text or re.search(r"""(?:^|[\s'"(<\[=])/""", text):
        return f"it is damaged or in an unknown format ({type(error).__name__})"
    return text


def unknown(what: str, given: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = list(choices)
    nearest = difflib.get_close_matches(str(given), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = f"The choices are: {', '.join(names)}." if names else "There are none."
    return UsageError(f"Unknown {what} {given!r}.{hint} {listed}")
