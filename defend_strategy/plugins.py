"""Finding a class by name: one of a package's modules, or a user's own file."""

import importlib
import pkgutil
import runpy
from types import ModuleType
from typing import Any

from defend_common.spelling import did_you_mean
from defend_strategy.interface import SetupError


def names(package: ModuleType) -> list[str]:
    """The name of each module of `package`, with hyphens for underscores."""
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(package.__path__)]


def find(name: str, package: ModuleType, base: type, also: tuple[str, ...] = ()) -> Any:
    """The one subclass of `base` in the module `name` of `package`, or in the file `name`.

    `also` lists names that the caller handles itself, for the error message.
    """
    kind, known = base.__name__.lower(), [*names(package), *also]
    if name.endswith(".py"):
        contents = runpy.run_path(name)
    elif name in names(package):
        contents = vars(importlib.import_module(f"{package.__name__}.{name.replace('-', '_')}"))
    else:
        hint = did_you_mean(name, known) or ";"
        raise SetupError(f"unknown {kind} {name!r}{hint} use {', '.join(known)} or a .py file")
    found = [
        value
        for value in contents.values()
        if isinstance(value, type)
        and issubclass(value, base)
        and value.__module__ == contents["__name__"]
    ]
    if len(found) != 1:
        raise SetupError(f"{name} must define one subclass of {base.__name__}, not {len(found)}")
    return found[0]
