"""Defences against poisoned updates, as a Flower Strategy for any classifier."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from defend_strategy.interface import SetupError
    from defend_strategy.loop.rounds import TooFewClients
    from defend_strategy.loop.strategy import Defend

__all__ = ["Defend", "SetupError", "TooFewClients"]
_MODULES = {"Defend": "loop.strategy", "SetupError": "interface", "TooFewClients": "loop.rounds"}


def __getattr__(name: str) -> Any:
    # Flower takes a second to import, which readers of verdicts and settings need not pay.
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
