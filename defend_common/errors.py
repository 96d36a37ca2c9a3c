"""The base of all errors that are caused by what a user gave us."""


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause."""
