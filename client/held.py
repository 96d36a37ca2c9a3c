"""The global model of a vehicle's last turn, against which the server codes the next one."""

from contextlib import suppress
from pathlib import Path

from defend_wire.codec import Weights
from defend_wire.entropy import Undecodable
from defend_wire.records import Instruction
from defend_wire.rounding import RoundedModel
from road_task.learner import weights_sha256

HELD = "held.model"
"""The file's name in the folder of a campaign's keys."""


class HeldModel:
    """Keeps that model in the file at `path`, so that it outlasts a restart."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def receive(self, instruction: Instruction, data: bytes) -> Weights:
        """The model in a training message, checked against the hash that the server gave."""
        base = None
        if instruction.base_sha256:
            base, sha256 = self._read()
            if base and sha256 == instruction.model_sha256:  # the message has come a second time
                return base.weights()
            if sha256 != instruction.base_sha256:
                raise Undecodable(
                    "this vehicle has lost the model of its last turn; its next turn brings a "
                    "whole one"
                )
        model = RoundedModel.decode(data, base)
        weights = model.weights()
        if instruction.model_sha256 and instruction.model_sha256 != weights_sha256(weights):
            raise Undecodable("the model does not have the hash that the server gave")
        if self._path and model.rounded:
            # A torn write costs one turn, and the hash shows it.
            self._path.write_bytes(model.encode() if base else data)
        return weights

    def _read(self) -> tuple[RoundedModel | None, str]:
        with suppress(FileNotFoundError, Undecodable):
            if self._path:
                model = RoundedModel.decode(self._path.read_bytes())
                return model, weights_sha256(model.weights())
        return None, ""
