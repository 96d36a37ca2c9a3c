"""Reading settings as people write them, and saying what is wrong with them."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from defend_common.errors import InputError
from defend_common.setting_names import field_of, option_of
from defend_common.spelling import did_you_mean

MAX_BYTES = 256 * 2**10
MAX_LINE = 10_000  # the TOML parser's cost grows with the square of a dotted key's length
_WHOLE = "must be a whole number, with no point"
_PLAINER = {
    "int_parsing": _WHOLE,
    "int_from_float": _WHOLE,
    "float_parsing": "must be a plain number, such as 0.3",
    "path_type": "must name a file or folder",
}
M = TypeVar("M", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    """The content of a TOML file. Errors name the file and quote the line."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 10} KiB")
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if any(len(line) > MAX_LINE or line.partition("=")[0].count(".") > 100 for line in lines):
        raise InputError(f"{path} has a line past the limit of {MAX_LINE:,} characters or 100 dots")
    try:
        return tomllib.loads("\n".join(lines) + "\n")
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except ValueError as error:
        number = str(error).partition("(at line ")[2].partition(",")[0]
        quoted = f": {lines[int(number) - 1].strip()[:100]!r}" if number.isdigit() else ""
        raise InputError(
            f"{path} is not valid TOML. {error}{quoted}. Write each key once, as in "
            """task = "friction", alpha = 0.5 or data = 'C:\\roads'"""
        ) from None


def by_field(values: Mapping[str, Any], names: Iterable[str], where: object) -> dict[str, Any]:
    """`values` under the `names` that their keys spell: `per-round` is `per_round`."""
    known, result = list(names), {}
    for key, value in values.items():
        name = field_of(key)
        if name not in known:
            hint = did_you_mean(key, map(option_of, known))
            if isinstance(value, dict) and value.keys() - known != value.keys():
                hint = "; put its keys at the top of the file, under no [heading]"
            raise InputError(f"{where}: there is no setting {key!r}{hint}")
        if name in result:
            raise InputError(f"{where}: {key!r} is given twice, in different spellings")
        result[name] = value
    return result


def validate(model: type[M], values: Mapping[str, Any], where: object = "settings") -> M:
    """The settings that `values` give. The error names each key and value that is wrong."""
    values = by_field(values, model.model_fields, where)
    problems = []
    for name, value in values.items():
        kinds = kinds_of(model.model_fields[name].annotation)
        if fault := _ambiguity(kinds, value):
            problems.append(_problem(name, value, fault))
        elif Path in kinds and isinstance(value, str):
            values[name] = Path(value).expanduser() if value.startswith("~/") else value
    try:
        settings = model.model_validate(values)
    except ValidationError as error:
        problems += [_describe(model, each) for each in error.errors()]
    if problems:
        raise InputError(f"{where}: " + "\n  ".join(dict.fromkeys(problems)))
    return settings


def kinds_of(annotation: Any) -> tuple[Any, ...]:
    """The types that a setting may have: one, or the members of a union."""
    return get_args(annotation) if type(None) in get_args(annotation) else (annotation,)


def choices_of(annotation: Any) -> list[str]:
    """The values of a setting that has a fixed list of them."""
    literals = (kind for kind in kinds_of(annotation) if get_origin(kind) is Literal)
    return [str(choice) for literal in literals for choice in get_args(literal)]


def _ambiguity(kinds: tuple[Any, ...], value: Any) -> str | None:
    """What pydantic would accept, but probably not as it was meant."""
    if isinstance(value, bool) and (int in kinds or float in kinds):
        return "must be a number"
    if int in kinds and isinstance(value, float | str) and "." in str(value):
        return _WHOLE  # 1.000 is a thousand in half the world
    if Path in kinds and value == "":
        return "must name a file or folder"
    return None


def _describe(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if not error["loc"]:
        return message
    name = str(error["loc"][0])
    if error["type"] == "missing":
        return f"--{option_of(name)} is required"
    message = _PLAINER.get(error["type"], message)
    field = model.model_fields.get(name)
    hint = did_you_mean(str(error["input"]), choices_of(field.annotation)) if field else ""
    return _problem(name, error["input"], message + hint)


def _problem(name: str, value: Any, message: str) -> str:
    return f"{option_of(name)} = {repr(value)[:100]}: {message}"
