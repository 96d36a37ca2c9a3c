"""Whose fault a failure is, which decides what the user sees and whether a restart may help."""

import errno

FAILED = 1
"""The exit status after a fault of ours or of a peer. A restart may help."""
FATAL = 2
"""The exit status after bad input. The cause has been named, and a restart will not help."""


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause."""


class Unavailable(OSError):
    """A peer or a process that we depend on is away. The message says which."""


def input_problem(error: BaseException) -> str | None:
    """What the user has to put right, or None if `error` is not the user's to put right."""
    if isinstance(error, InputError):
        return str(error)
    if not isinstance(error, OSError):
        return None
    named = f"{error.filename}: {error.strerror}" if error.filename is not None else None
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{named or error.strerror}. All that was stored is whole; make room and start again"
    return named
