"""How the Strategy names its clients, and what its messages to and from them hold."""

from collections.abc import Sequence
from typing import Protocol

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from flwr.serverapp import Grid

from defend_strategy.weights import Weights

WEIGHT = "num-examples"


class BadReply(ValueError):
    """A reply cannot be used. The message is the reason in the client's verdict."""


class Channel(Protocol):
    """The part of a round that depends on the ClientApp."""

    def roster(self, grid: Grid) -> dict[str, int]:
        """The node of each client that is online. Ratings are kept under these names."""

    def pack(
        self, number: int, model: Weights, config: ConfigRecord, clients: Sequence[str]
    ) -> list[RecordDict]:
        """The content of the training message for each client of round `number`."""

    def unpack(self, client: str, content: RecordDict, model: Weights) -> Weights | None:
        """The trained model in a reply, or None if the client has no data. Raises if it is bad."""


def to_weights(record: ArrayRecord) -> Weights:
    """The arrays of a record, by name."""
    return {name: array.numpy() for name, array in record.items()}


def to_record(model: Weights) -> ArrayRecord:
    """A record of named arrays."""
    return ArrayRecord({name: Array(array) for name, array in model.items()})


class PlainChannel:
    """The messages of Flower's own strategies, so that any ClientApp written for them works."""

    def __init__(
        self,
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        weighted_by_key: str = WEIGHT,
    ) -> None:
        self._arrays, self._config = arrayrecord_key, configrecord_key
        self._weight = weighted_by_key

    def roster(self, grid: Grid) -> dict[str, int]:
        return {str(node): node for node in grid.get_node_ids()}

    def pack(
        self, number: int, model: Weights, config: ConfigRecord, clients: Sequence[str]
    ) -> list[RecordDict]:
        arrays = to_record(model)
        return [
            RecordDict(
                {
                    self._arrays: arrays,
                    self._config: ConfigRecord({**config, "server-round": number}),
                }
            )
            for _ in clients
        ]

    def unpack(self, client: str, content: RecordDict, model: Weights) -> Weights | None:
        if len(content.array_records) != 1:
            raise BadReply(f"the reply holds {len(content.array_records)} ArrayRecords, not one")
        if any(record.get(self._weight) == 0 for record in content.metric_records.values()):
            return None
        return to_weights(next(iter(content.array_records.values())))
