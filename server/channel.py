"""The server's end of the messages to vehicles."""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid
from safetensors.numpy import save

from defend_strategy.channel import BadReply
from defend_strategy.weights import Weights
from defend_wire import codec, records
from defend_wire.entropy import Undecodable
from defend_wire.rounding import RoundedModel
from road_task.settings import TrainingSettings
from road_task.weights import fixed_arrays
from server.broadcast import Broadcast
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
        self.broadcast: Broadcast | None = None
        """Codes the models. A simulation saves that time, and sends the same rounded models."""
        self.sent_sha256 = ""
        """The hash of the latest model that was coded."""

    def roster(self, grid: Grid) -> dict[str, int]:
        return {node.name: node.node_id for node in grid.get_nodes() if node.name}

    def pack(
        self, number: int, model: Weights, config: ConfigRecord, clients: Sequence[str]
    ) -> list[RecordDict]:
        if self.broadcast:
            self.sent_sha256, parcels = self.broadcast.send(model, clients)
        else:
            rounded = RoundedModel.of(model, self.settings.codec).weights()
            parcels = [("", records.blob_record(save(rounded)))] * len(clients)
        instruction = partial(
            records.Instruction,
            round=number,
            codec=self.settings.codec,
            classes=self.classes,
            training=self._training,
            model_sha256=self.sent_sha256,
            model_bytes=sum(array.nbytes for array in model.values()),
        )
        seeds = (training_seed(self.settings.seed, number, client) for client in clients)
        return [
            records.write_instruction(instruction(seed=seed, base_sha256=base), record, config)
            for seed, (base, record) in zip(seeds, parcels, strict=True)
        ]

    def unpack(self, client: str, content: RecordDict, model: Weights) -> Weights | None:
        """The client's change, applied to the exact model and not to the rounded one."""
        if self.broadcast:
            self.broadcast.confirm(client, self.sent_sha256)
        if not (data := records.read_update(content)):
            return None
        try:
            update = codec.decode(data, model, self.settings.codec)
        except Undecodable as error:
            raise BadReply(str(error)) from error
        # Honest training leaves these alone, and a defence would not see every change to them.
        return update | fixed_arrays(model, self.settings.recipe)
