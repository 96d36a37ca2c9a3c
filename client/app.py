"""The ClientApp."""

from collections.abc import Callable
from typing import Protocol

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from client.held import HeldModel
from defend_wire import codec, records
from defend_wire.codec import Weights
from defend_wire.records import Instruction


class Participant(Protocol):
    """Whoever trains on a node."""

    @property
    def name(self) -> str:
        """What it answers when the server asks for its name."""

    def train(self, instruction: Instruction, model: Weights) -> Weights | None:
        """The trained model, or None if it has no images."""


def make_client_app(
    participant_of: Callable[[Context], Participant],
    sign: Callable[[int, Weights, bytes], str] | None = None,
    held: HeldModel | None = None,
) -> ClientApp:
    """A ClientApp that serves each message with the participant of the message's node.

    `sign` turns the round, the model received and the encoded update into a signed statement.
    `held` keeps the model from one turn to the next. Without it, each message must hold all of it.
    """
    app, models = ClientApp(), held or HeldModel(None)

    @app.query()
    def name(message: Message, context: Context) -> Message:
        return Message(records.write_name(participant_of(context).name), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        instruction, coded = records.read_instruction(message.content)
        model = models.receive(instruction, coded)
        update = participant_of(context).train(instruction, model)
        data = b"" if update is None else codec.encode(update, model, instruction.codec)
        statement = sign(instruction.round, model, data) if sign else ""
        return Message(records.write_update(data, statement), reply_to=message)

    return app
