"""Naming the nodes of a simulated fleet."""

from collections.abc import Sequence

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from defend_strategy.loop.replies import exchange
from defend_strategy.loop.rounds import TooFewClients
from defend_wire import records
from server.channel import VehicleChannel
from server.settings import RunSettings


class SimulatedChannel(VehicleChannel):
    """Asks nodes that were registered without a name, as Flower's simulated ones are."""

    def __init__(
        self, settings: RunSettings, classes: Sequence[str], fleet: frozenset[str]
    ) -> None:
        super().__init__(settings, classes)
        self._fleet = fleet
        self._answers: dict[int, str] = {}

    def roster(self, grid: Grid) -> dict[str, int]:
        nodes = {node.node_id: node.name for node in grid.get_nodes()}
        unknown = [node for node, name in nodes.items() if not name and node not in self._answers]
        queries = [Message(RecordDict(), node, MessageType.QUERY) for node in unknown]
        for node, reply in exchange(grid, queries, max(self.settings.wait, 60)).items():
            if reply.has_error():
                raise TooFewClients(f"a simulated client cannot start: {reply.error.reason}")
            self._answers[node] = records.read_name(reply.content)
        names = ((name or self._answers.get(node, ""), node) for node, name in nodes.items())
        return {name: node for name, node in names if name in self._fleet}
