"""The messages to real vehicles: each is known by its link tag, and signs what it sends."""

import hashlib
import time
from collections.abc import Callable, Sequence

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from defend_strategy.channel import BadReply
from defend_strategy.weights import Weights
from defend_wire import records
from pki.errors import Refused
from pki.messages import Signed
from pki.trust import Trust
from road_task.learner import weights_sha256
from server.broadcast import Broadcast
from server.channel import VehicleChannel
from server.settings import RunSettings
from server.statements import Asked, check_statement


class SignedChannel(VehicleChannel):
    """Accepts an update only with its sender's statement for this very round."""

    def __init__(
        self,
        settings: RunSettings,
        classes: Sequence[str],
        trust: Trust,
        campaign: str,
        gather: Callable[[Callable[[], dict[str, int]]], dict[str, int]],
    ) -> None:
        """`gather` takes a function that gives the online nodes, and waits for enough of them."""
        super().__init__(settings, classes)
        self._trust, self._gather = trust, gather
        self.asked = Asked(campaign, 0, "", 0)
        """The latest round, with the hash of the rounded model that was sent."""
        self.source_sha256 = ""
        """The hash of the exact model behind that one."""
        self.broadcast = Broadcast(settings.codec)
        self.statements: dict[str, dict[str, str]] = {}
        """The valid statements of the latest round, by link tag."""

    def roster(self, grid: Grid) -> dict[str, int]:
        return self._gather(lambda: VehicleChannel.roster(self, grid))

    def pack(
        self, number: int, model: Weights, config: ConfigRecord, clients: Sequence[str]
    ) -> list[RecordDict]:
        contents = super().pack(number, model, config, clients)
        self.asked = Asked(self.asked.campaign, number, self.sent_sha256, time.time())
        self.source_sha256, self.statements = weights_sha256(model), {}
        return contents

    def unpack(self, client: str, content: RecordDict, model: Weights) -> Weights | None:
        if not (text := records.read_statement(content)):
            raise BadReply("the update is not signed")
        try:
            signed = Signed.model_validate_json(text)
            statement = check_statement(self._trust, signed, client, self.asked, time.time())
        except Refused as refusal:
            raise BadReply(str(refusal)) from None
        except ValueError:
            raise BadReply("the update's signature is unreadable") from None
        if statement.update_sha256 != hashlib.sha256(records.read_update(content)).hexdigest():
            raise BadReply("the signature is for another update")
        self.statements[client] = signed.model_dump()
        return super().unpack(client, content, model)
