"""The ServerApp's process. It uses Flower's internal Control and Runtime clients.

It takes the place of `flower-superexec`, which would execute any bundle that reaches the SuperLink.
"""

import hashlib
import itertools
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message
from flwr.common.constant import ErrorCode
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto import message_pb2, runtime_pb2
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid

from defend_common.errors import InputError, Unavailable
from defend_common.processes import as_child
from defend_common.retry import Retry
from defend_strategy.loop.rounds import TooFewClients
from defend_wire import flower, records
from defend_wire.fleet_api import bundle
from defend_wire.flower import CONTROL
from server.app import make_server_app
from server.deployed_job import deployed_job
from server.deployment import ServerSettings
from server.gateway_client import Expectation, GatewayClient, TurnState
from server.job import Job
from server.store import RunFolder

log = logging.getLogger("defend")
_SLACK_BYTES = 2**20


class GatewayGrid(HttpGrid):
    """Flower's Grid, which also tells the gateway of each message and hears of each reply."""

    def __init__(self, superlink: str, token: str, gateway: GatewayClient, timeout: float) -> None:
        super().__init__(insecure=True, token=token)
        flower.route(self._runtime_client, superlink)
        self._gateway, self._timeout = gateway, timeout
        self._sent: dict[str, Message] = {}
        self._states: dict[str, TurnState] = {}

    def start(self) -> Context:
        """Begin the run's task, and keep it alive."""
        task = self._runtime_client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
        TaskIdentity.node_id = task.context.node_id
        self.set_run(run_from_proto(task.run))
        HeartbeatSender(make_task_heartbeat_fn_http(self._runtime_client)).start()
        return context_from_proto(task.context)

    def complete(self) -> None:
        """Mark the run as completed."""
        self._runtime_client.PushTaskOutput(
            runtime_pb2.PushTaskOutputRequest(sub_status="completed")
        )

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages, run = list(messages), self.run.run_id
        self._end_round()
        for message in messages:
            message.metadata.ttl = self._timeout + 60
        ids = list(super().push_messages(messages))
        self._sent = {id_: message for id_, message in zip(ids, messages, strict=True) if id_}
        expectation = Expectation(
            run=run,
            messages={message.metadata.dst_node_id: id_ for id_, message in self._sent.items()},
            max_bytes=records.model_bytes(messages[0].content) + _SLACK_BYTES,
            seconds=self._timeout,
        )
        self._gateway.expect(expectation)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = []
        for message_id in message_ids:
            message = self._sent[message_id]
            state = self._states[message_id] = self._gateway.await_reply(message_id)
            if state.failure:
                error = Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, state.failure)
                replies.append(Message(error, reply_to=message))
            elif state.answered:
                replies.extend(super().pull_messages([message_id]))
        return replies

    def transfer_seconds(self, message_id: str) -> float:
        """How long the message and its reply had been on the move when it was last pulled."""
        return self._states.get(message_id, TurnState()).transfer_seconds

    def _end_round(self) -> None:
        """Take no more replies to the last messages, and delete both from the SuperLink.

        A message is kept for its whole round, so that a vehicle that restarts gets it again.
        """
        run = self.run.run_id
        self._gateway.expect(Expectation(run=run))
        for message_id in self._sent:
            if not self._states.get(message_id, TurnState()).answered:
                with suppress(Exception):  # a late reply, whose bytes its sender controls
                    super().pull_messages([message_id])
            self._runtime_client.ConfirmMessageReceived(
                message_pb2.ConfirmMessageReceivedRequest(
                    node=self.node, run_id=run, message_object_id=message_id
                )
            )
        self._sent, self._states = {}, {}


def start_run(superlink: str) -> str:
    """Stop what an earlier ServerApp left, start a run, and return the token of its task."""
    starting = Retry(
        lambda error: isinstance(error, Unavailable),
        "The SuperLink answers",
        quiet=20,
        longest_pause=0.1,
    )
    with ControlHttpClient("", verify=False) as control:
        flower.route(control, superlink)

        def list_runs() -> flower.Proto:
            try:
                return control.ListRuns(CONTROL.request("ListRuns"))
            except httpx.TransportError as error:
                raise Unavailable(f"no SuperLink answers at {superlink}") from error

        for run in starting.call(list_runs).run_dict.values():
            if run.status.status != "finished":
                control.StopRun(CONTROL.request("StopRun", run_id=run.run_id))
        fab = {"hash_str": hashlib.sha256(bundle()).hexdigest(), "content": bundle()}
        run_id = control.StartRun(CONTROL.request("StartRun", fab=fab)).run_id
    with RuntimeHttpClient("", verify=False) as runtime:
        flower.route(runtime, superlink)
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
        acquired = runtime.AcquireTask(wanted)
    if acquired.task.run_id != run_id:
        raise InputError(f"start the SuperLink at {superlink} with --isolation process")
    return acquired.token


def serve(job_of: Callable[[], Job], superlink: str, gateway: str) -> None:
    """Be the ServerApp of a job until its last round."""
    with as_child():
        job = job_of()
        token = start_run(superlink)
        grid = GatewayGrid(superlink, token, GatewayClient(Path(gateway)), job.timeout)
        try:
            _train(job, job_of, grid)
        except KeyboardInterrupt:  # how Flower ends a task that its SuperLink no longer knows
            os._exit(1)
        grid.complete()


def _train(job: Job, job_of: Callable[[], Job], grid: GatewayGrid) -> None:
    """Go on from the checkpoint when replies fail, so that vehicles cannot end a run."""
    context, done = grid.start(), 0
    jobs = itertools.chain([job], iter(job_of, None))
    app = make_server_app(lambda *_: nullcontext(next(jobs)))

    def train() -> bool:
        """Whether training has ended. A shortage after new rounds begins a new `wait`."""
        nonlocal done
        try:
            app(grid, context)
        except TooFewClients as shortage:
            log.warning("Trying again: %s", shortage)
            before, done = done, RunFolder(job.out).finished_rounds()
            if done == before:
                raise
            return False
        return True

    retry = Retry(lambda e: isinstance(e, TooFewClients), limit=job.settings.wait, longest_pause=60)
    while not retry.call(train):
        pass


if __name__ == "__main__":
    serve(lambda: deployed_job(ServerSettings.model_validate_json(sys.argv[1])), *sys.argv[2:])
