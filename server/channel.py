"""The server's end of the messages to vehicles."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid
from safetensors.numpy import save

from defend_strategy.loop.replies import BadReply
from defend_strategy.weights import Weights
from defend_wire import codec, records
from defend_wire.entropy import Undecodable
from defend_wire.rounding import RoundedModel
from road_task.settings import TrainingSettings
from server.settings import RunSettings


def shared_training(settings: RunSettings) -> dict[str, Any]:
    """The training settings that the server fixes for every vehicle."""
    shared = TrainingSettings.model_fields.keys() - {"device", "weights"}
    return settings.model_dump(mode="json", include=shared)


def training_seed(seed: int, number: int, client: str) -> int:
    """The seed of one client's training in round `number`."""
    entropy = np.random.SeedSequence([seed, number, zlib.crc32(client.encode())])
    return int(entropy.generate_state(1)[0])


class VehicleChannel:
    """Knows each client by the name under which its node is registered."""

    def __init__(self, settings: RunSettings, classes: Sequence[str]) -> None:
        self.settings, self.classes = settings, list(classes)
        self._training = shared_training(settings)

    def roster(self, grid: Grid) -> dict[str, int]:
        return {node.name: node.node_id for node in grid.get_nodes() if node.name}

    def pack(
        self, number: int, model: Weights, config: ConfigRecord, clients: Sequence[str]
    ) -> list[RecordDict]:
        # Simulated clients get the rounded model that vehicles would decode, and skip the coding.
        record = records.blob_record(save(RoundedModel.of(model, self.settings.codec).weights()))
        return [
            records.write_instruction(self._instruction(number, client, model), record, config)
            for client in clients
        ]

    def unpack(self, client: str, content: RecordDict, model: Weights) -> Weights | None:
        """The client's change, applied to the exact model and not to the rounded one."""
        data = records.read_update(content)
        try:
            return codec.decode(data, model, self.settings.codec) if data else None
        except Undecodable as error:
            raise BadReply(str(error)) from error

    def _instruction(self, number: int, client: str, model: Weights) -> records.Instruction:
        seed = training_seed(self.settings.seed, number, client)
        size = sum(array.nbytes for array in model.values())
        return records.Instruction(
            number, seed, self.settings.codec, self.classes, self._training, model_bytes=size
        )
