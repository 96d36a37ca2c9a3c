"""Coding a round's model for each vehicle, against the last model that the vehicle signed for."""

from collections.abc import Sequence

from flwr.app import ArrayRecord

from defend_wire.codec import Codec, Weights
from defend_wire.records import blob_record
from defend_wire.rounding import RoundedModel
from road_task.learner import weights_sha256

HISTORY_BYTES = 2**29
"""The memory for earlier models: 24 of ResNet-18."""


class Broadcast:
    """What it remembers saves bytes and changes no model, so a restart may forget all of it."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._history: dict[str, RoundedModel] = {}
        self._held: dict[str, str] = {}

    def send(
        self, model: Weights, clients: Sequence[str]
    ) -> tuple[str, list[tuple[str, ArrayRecord]]]:
        """The rounded model's hash, and for each client the hash of its base and the bytes."""
        rounded = RoundedModel.of(model, self._codec)
        sha256 = weights_sha256(rounded.weights())
        # A vehicle that does not answer may have lost its model, so it gets the next one whole.
        held = (self._held.pop(client, "") for client in clients)
        bases = [base if base in self._history else "" for base in held]
        coded = {base: blob_record(rounded.encode(self._history.get(base))) for base in set(bases)}
        self._remember(sha256, rounded)
        return sha256, [(base, coded[base]) for base in bases]

    def confirm(self, client: str, sha256: str) -> None:
        """Note that a client holds a model."""
        self._held[client] = sha256

    def _remember(self, sha256: str, model: RoundedModel) -> None:
        if size := sum(array.steps.nbytes for array in model.rounded.values()):
            held = set(self._held.values())
            useful = [item for item in self._history.items() if item[0] in held]
            latest = [*useful, (sha256, model)]
            self._history = dict(latest[-max(1, HISTORY_BYTES // size) :])
