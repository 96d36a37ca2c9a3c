"""A Grid whose nodes are threads of this process. It uses Flower's internal `TaskIdentity`."""

import itertools
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from defend_wire.flower import set_message_id

_RUN = 1
_FIRST_NODE = 100  # Flower keeps the lowest node ids for itself


def context(node: int = SUPERLINK_NODE_ID, partition: int = 0) -> Context:
    """The context of a node, or by default of the ServerApp."""
    return Context(_RUN, node, {"partition-id": partition}, RecordDict(), {})


class LocalGrid(Grid):
    """Hands each message to `app` on one of `workers`. An idle node costs only its name."""

    def __init__(self, app: ClientApp, names: Sequence[str], workers: Executor) -> None:
        TaskIdentity.run_id, TaskIdentity.task_id = _RUN, _RUN
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._app, self._workers = app, workers
        self._nodes = [NodeInfo(node_id=n, name=name) for n, name in enumerate(names, _FIRST_NODE)]
        self._pending: dict[str, Future[Message]] = {}
        self._ids = map(str, itertools.count(1))
        self._run = Run.create_empty(_RUN)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        raise NotImplementedError("Flower has deprecated create_message; construct a Message")

    def get_nodes(self) -> list[NodeInfo]:
        return self._nodes

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self._nodes]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(next(self._ids))
            set_message_id(message, ids[-1])
            self._pending[ids[-1]] = self._workers.submit(self._serve, message)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for the replies, which spares the caller's polling."""
        return [self._pending.pop(message_id).result() for message_id in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _serve(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        try:
            return self._app(message, context(node, node - _FIRST_NODE))
        except Exception as error:  # as on a SuperNode, a failing ClientApp answers with an error
            code = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
            return Message(Error(code, repr(error)), reply_to=message)
