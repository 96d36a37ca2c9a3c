"""One defence a module. A module's name, with hyphens, is the name that users give."""

from collections.abc import Iterable

from defend_strategy.interface import Round
from defend_strategy.weights import Weights, mean


def aggregate_kept(round_: Round, kept: Iterable[bool]) -> Weights:
    """The next model from the updates that are marked as kept: `Round.aggregate`, or their mean."""
    marked = zip(round_.clients, round_.updates, kept, strict=True)
    updates = {client: update for client, update, keep in marked if keep}
    return round_.aggregate(updates) if round_.aggregate else mean(list(updates.values()))
