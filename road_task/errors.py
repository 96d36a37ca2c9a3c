"""The error that this package raises for input it cannot use."""

from defend_common.errors import InputError


class TaskError(InputError):
    """A data set, model or setting cannot be used. The message names the cause."""
