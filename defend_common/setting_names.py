"""How a setting's field is spelled as an option, in a config file and in messages.

A field whose option is a Python keyword ends in an underscore: `from_` is `--from`.
"""

from keyword import iskeyword

from defend_common.spelling import plain

_OTHER_SPELLINGS = {"defence": "defense"}


def option_of(field: str) -> str:
    """The name that users see: `per-round` for `per_round`."""
    return field.rstrip("_").replace("_", "-")


def spellings_of(field: str) -> list[str]:
    """Every option that sets `field`, the usual one first."""
    return [option_of(field), *(key for key, name in _OTHER_SPELLINGS.items() if name == field)]


def field_of(key: str) -> str:
    """The field that a key of a config file means, if there is such a field."""
    name = plain(key).strip("_")
    return name + "_" if iskeyword(name) else _OTHER_SPELLINGS.get(name, name)
