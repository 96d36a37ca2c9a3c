"""Command-line options and config files, from the declarations of settings."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from defend_common.config import by_field, choices_of, kinds_of, read_toml, validate
from defend_common.setting_names import spellings_of

S = TypeVar("S", bound=BaseModel)
_PLACEHOLDERS = {int: "N", float: "X", Path: "PATH"}


def add_settings(parser: argparse.ArgumentParser, model: type[BaseModel]) -> None:
    """Add `--config`, and an option for each setting."""
    parser.set_defaults(declared=model)
    parser.add_argument("--config", type=Path, metavar="FILE", help="A TOML file of options.")
    for name, field in model.model_fields.items():
        default = default_of(field)
        text = f"{field.description}{f' Default: {default}.' if default else ''}"
        form: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if kinds_of(field.annotation)[0] is not bool:
            repeated = get_origin(field.annotation) is tuple
            form = {"action": "append" if repeated else "store", "metavar": placeholder_of(field)}
        parser.add_argument(
            *(f"--{spelling}" for spelling in spellings_of(name)),
            dest=name,
            default=argparse.SUPPRESS,
            help=text.replace("%", "%%"),
            **form,
        )


def default_of(field: FieldInfo) -> str:
    """A setting's default as it would be typed, or nothing where it has none."""
    if field.is_required() or (value := field.get_default(call_default_factory=True)) is None:
        return ""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def placeholder_of(field: FieldInfo) -> str:
    """What stands for a setting's value in help."""
    return "|".join(choices_of(field.annotation)) or _PLACEHOLDERS.get(
        kinds_of(field.annotation)[0], "TEXT"
    )


def read_settings(
    args: argparse.Namespace, model: type[S], base: Mapping[str, Any] | None = None
) -> S:
    """The settings from `base`, then the config file, then the command line."""
    values = {name: value for name, value in (base or {}).items() if name in model.model_fields}
    if args.config:
        values |= by_field(read_toml(args.config), model.model_fields, args.config)
    for name, value in vars(args).items():
        if name in model.model_fields:
            values[name] = ",".join(value) if isinstance(value, list) else value
    return validate(model, values, f"{args.config} and options" if args.config else "options")
