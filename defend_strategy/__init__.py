"""Defences against poisoned updates, as a Flower Strategy for any classifier."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from defend_strategy.loop.strategy import Defend

__all__ = ["Defend"]


def __getattr__(name: str) -> Any:
    # Flower takes a second to import, which readers of verdicts and settings need not pay.
    if name == "Defend":
        from defend_strategy.loop.strategy import Defend

        return Defend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
