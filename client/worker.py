"""The process in which the ClientApp lives from round to round. It uses Flower's internal API.

Flower would start a process for each message, and import torch each time. This one is told by the
agent, with a line on stdin, that a message has come; it answers with a line when it has replied.
"""

import hashlib
import logging
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
from flwr.app import Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output
from threadpoolctl import threadpool_limits

from client.app import Participant, make_client_app
from client.assignment import Assignment
from client.held import HELD, HeldModel
from client.trainer import Trainer
from defend_common.processes import as_child
from defend_common.retry import Retry
from defend_wire import flower
from defend_wire.codec import Weights
from defend_wire.statements import Statement
from pki.certificates import Role
from pki.errors import Refused
from pki.holder import Holder
from pki.trust import sign
from pki.wallet import Wallet
from road_task.learner import weights_sha256

log = logging.getLogger("defend")


def work(participant_of: Callable[[Assignment], Participant]) -> None:
    """Read an assignment from stdin, prepare, and then serve a message for each further line."""
    with as_child(), open(os.dup(1), "wb", buffering=0) as agent, threadpool_limits(1, "blas"):
        os.dup2(2, 1)  # whatever a library prints must not reach the agent
        assignment = Assignment.model_validate_json(sys.stdin.readline())
        participant = participant_of(assignment)
        wallet = Wallet(Holder.open(assignment.credentials, Role.VEHICLE), assignment.campaign)
        held = HeldModel(wallet.folder / HELD)
        app = make_client_app(lambda _: participant, partial(sign_update, wallet), held)
        agent.write(b"\n")
        for _ in sys.stdin:
            try:
                serve_task(app, assignment.supernode)
            except httpx.TransportError:  # the SuperNode has ended, and the agent restarts both
                sys.exit(1)
            agent.write(b"\n")


def sign_update(wallet: Wallet, number: int, model: Weights, update: bytes) -> str:
    """The statement on an update, signed with the pseudonym of this moment."""
    statement = Statement(
        campaign=wallet.campaign.id,
        round=number,
        model_sha256=weights_sha256(model),
        update_sha256=hashlib.sha256(update).hexdigest(),
    )
    # While the PKI is away there may be none. The agent says so, and keeps asking.
    retry = Retry(lambda error: isinstance(error, Refused), longest_pause=0.5)
    return sign(retry.call(lambda: wallet.pseudonym(time.time())), statement).model_dump_json()


def serve_task(app: ClientApp, supernode: str) -> None:
    """Answer the SuperNode's waiting message. The bundle that comes with it is never executed."""
    with RuntimeHttpClient("", verify=False) as client:
        flower.route(client, supernode)
        task = client.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP]))
    if not task.token:
        return
    token = RuntimeTokenHttpInterceptor(task.token)
    with RuntimeHttpClient("", interceptors=[token], verify=False) as client:
        flower.route(client, supernode)
        heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
        heartbeat.start()
        message, context, _, _ = pull_task_input(client)
        started = time.monotonic()
        try:
            reply = app(message, context)
        except Exception as error:
            log.exception("Training failed")
            # The text may hold paths of this vehicle, which would tell the server who it is.
            code = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
            reply = Message(Error(code, type(error).__name__), reply_to=message)
        push_message(client, reply, context)
        heartbeat.stop()
        push_task_output(client, None, SubStatus.COMPLETED, "")
    if reply.has_content():
        log.info("Round %s: trained in %.1f s", reply.metadata.group_id, time.monotonic() - started)


if __name__ == "__main__":
    work(lambda assignment: Trainer(assignment, Path(sys.argv[1]), sys.argv[2]))
