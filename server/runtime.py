"""The ServerApp's process. It uses Flower's internal Control and Runtime clients.

It takes the place of `flower-superexec`, which would execute any bundle that reaches the SuperLink.
"""

import hashlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message
from flwr.common.constant import ErrorCode
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto import control_pb2, fab_pb2, message_pb2, runtime_pb2
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid

from defend_common.processes import Complaint, as_child
from defend_strategy.loop.rounds import TooFewClients
from defend_wire.fleet_api import bundle
from server.app import make_server_app
from server.deployed_job import deployed_job
from server.deployment import ServerSettings
from server.desk import Desk, Expectation
from server.job import Job
from server.store import RunFolder

log = logging.getLogger("defend")
_SLACK_BYTES = 2**20


class GatewayGrid(HttpGrid):
    """Flower's Grid, which also tells the gateway of each message and hears of each reply."""

    def __init__(self, superlink: str, token: str, desk: Desk, timeout: float) -> None:
        super().__init__(superlink, insecure=True, token=token)
        self._desk, self._timeout = desk, timeout
        self._sent: dict[str, Message] = {}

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
        # A message is kept for its whole round, so that a vehicle that restarts gets it again.
        for old in self._sent:
            self._runtime_client.ConfirmMessageReceived(
                message_pb2.ConfirmMessageReceivedRequest(
                    node=self.node, run_id=run, message_object_id=old
                )
            )
        for message in messages:
            message.metadata.ttl = self._timeout + 60
        ids = list(super().push_messages(messages))
        self._sent = {id_: message for id_, message in zip(ids, messages, strict=True) if id_}
        size = sum(record.count_bytes() for record in messages[0].content.array_records.values())
        expectation = Expectation(
            run=run,
            messages={message.metadata.dst_node_id: id_ for id_, message in self._sent.items()},
            max_bytes=size + _SLACK_BYTES,
            seconds=self._timeout,
        )
        self._desk.expect(expectation)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = []
        for message_id in message_ids:
            if reason := self._desk.await_reply(message_id):
                error = Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, reason)
                replies.append(Message(error, reply_to=self._sent[message_id]))
            else:
                replies.extend(super().pull_messages([message_id]))
        return replies


def start_run(superlink: str) -> str:
    """Stop what an earlier ServerApp left, start a run, and return the token of its task."""
    url, content = f"http://{superlink}", bundle()
    complaint, started = Complaint("The SuperLink answers"), time.monotonic()
    with ControlHttpClient(url, verify=False) as control:
        while True:
            try:
                runs = control.ListRuns(control_pb2.ListRunsRequest()).run_dict
                break
            except httpx.TransportError:
                if time.monotonic() - started > 20:
                    complaint.make(f"no SuperLink answers at {superlink}")
                time.sleep(0.1)
        for run in runs.values():
            if run.status.status != "finished":
                control.StopRun(control_pb2.StopRunRequest(run_id=run.run_id))
        fab = fab_pb2.Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        run_id = control.StartRun(control_pb2.StartRunRequest(fab=fab)).run_id
    with RuntimeHttpClient(url, verify=False) as runtime:
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
        acquired = runtime.AcquireTask(wanted)
    if acquired.task.run_id != run_id:
        raise ValueError(f"start the SuperLink at {superlink} with --isolation process")
    return acquired.token


def serve(job_of: Callable[[], Job], superlink: str, desk: str) -> None:
    """Be the ServerApp of a job until its last round."""
    with as_child():
        job = job_of()
        grid = GatewayGrid(superlink, start_run(superlink), Desk(Path(desk)), job.timeout)
        try:
            _train(job, job_of, grid)
        except KeyboardInterrupt:  # how Flower ends a task that its SuperLink no longer knows
            os._exit(1)
        grid.complete()


def _train(job: Job, job_of: Callable[[], Job], grid: GatewayGrid) -> None:
    """Go on from the checkpoint when replies fail, so that vehicles cannot end a run."""
    context, done, since = grid.start(), -1, 0.0
    while True:
        try:
            return make_server_app(lambda *_, job=job: nullcontext(job))(grid, context)
        except TooFewClients as shortage:
            if (finished := RunFolder(job.out).finished_rounds()) > done:
                done, since = finished, time.monotonic()
            if time.monotonic() - since >= job.settings.wait:
                raise
            log.warning("Trying again: %s", shortage)
        time.sleep(min(1 + (time.monotonic() - since) / 10, 60))
        job = job_of()


if __name__ == "__main__":
    serve(lambda: deployed_job(ServerSettings.model_validate_json(sys.argv[1])), *sys.argv[2:])
