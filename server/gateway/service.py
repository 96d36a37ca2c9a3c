"""The gRPC methods that vehicles call. Every other method is refused."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from defend_wire import fleet_api
from defend_wire.flower import FLEET, Proto
from defend_wire.statements import NewsQuery, Part
from pki import tls
from pki.errors import Reason, Refused
from pki.holder import Holder
from pki.trust import sign
from server.gateway.admission import Admission, Caller, headers_of
from server.gateway.campaign import Campaign
from server.gateway.metrics import Metrics
from server.gateway.nodes import Nodes
from server.gateway.transfer import Piece
from server.gateway.turns import Turns

Context: TypeAlias = grpc.aio.ServicerContext
Method = Callable[[bytes, Context], Awaitable[bytes]]
_VERSIONS = tuple(fleet_api.VERSIONS.items())


@dataclass
class Service(grpc.GenericRpcHandler):
    """Flower's Fleet service, the plan with its files, and each vehicle's news."""

    holder: Holder
    campaign: Campaign
    admission: Admission
    nodes: Nodes
    turns: Turns
    metrics: Metrics
    last_download: float = -math.inf
    """When a piece of a file was last asked for, in monotonic time."""

    def __post_init__(self) -> None:
        methods: dict[str, Method] = {
            fleet_api.PLAN: self._plan,
            fleet_api.NEWS: self._news,
            fleet_api.DOWNLOAD: self._download,
            **{fleet_api.FLEET + name: partial(self._fleet, name) for name in fleet_api.METHODS},
        }
        self._handlers = {path: self._handler(method) for path, method in methods.items()}
        self._other = self._handler(self._forbidden)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        return self._handlers.get(handler_call_details.method, self._other)

    def _handler(self, method: Method) -> grpc.RpcMethodHandler:
        metrics = self.metrics
        received, sent = metrics.bytes.labels("in"), metrics.bytes.labels("out")

        async def handle(request: bytes, context: Context) -> bytes:
            metrics.calls.inc()
            received.inc(len(request))
            context.set_trailing_metadata(_VERSIONS)
            try:
                reply = await method(request, context)
                sent.inc(len(reply))
                return reply
            except (DecodeError, ValidationError):
                refusal = Refused(Reason.MALFORMED, "the request is unreadable")
            except Refused as error:
                refusal = error
            if refusal.reason != Reason.FINISHED:
                metrics.refusals.labels(refusal.reason).inc()
            return await context.abort(*tls.to_status(refusal))

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _forbidden(self, _request: bytes, _context: Context) -> bytes:
        raise Refused(Reason.FORBIDDEN, "the gateway does not offer this method")

    async def _plan(self, _request: bytes, context: Context) -> bytes:
        self.admission.pseudonym(context)
        return sign(self.holder.credential(), self.campaign.plan).model_dump_json().encode()

    async def _news(self, request: bytes, context: Context) -> bytes:
        tag = self.admission.pseudonym(context).subject.name
        news = self.campaign.news(tag, NewsQuery.model_validate_json(request))
        return news.model_dump_json().encode()

    async def _download(self, request: bytes, context: Context) -> bytes:
        self.admission.pseudonym(context)
        self.last_download = time.monotonic()
        return _piece(context).of(self.campaign.read(Part.model_validate_json(request)))

    async def _fleet(self, method: str, body: bytes, context: Context) -> bytes:
        caller = self.admission.caller(context)
        request = FLEET.parse_request(method, body)
        if method == "PullMessages":
            return await self._hold(caller, request.node.node_id)
        # A vehicle that hangs up must not leave the gateway and the SuperLink out of step.
        answer = await asyncio.shield(self._answer(method, caller, request, _piece(context)))
        return answer if isinstance(answer, bytes) else answer.SerializeToString()

    async def _answer(
        self, method: str, caller: Caller, request: Proto, piece: Piece
    ) -> Proto | bytes:
        if method == "ActivateNode":
            if request.public_key != caller.key:
                raise Refused(Reason.NODE_KEY, "the node to activate is not the one that signs")
            return FLEET.response(method, node_id=(await self.nodes.activate(caller)).id)
        claimed = request.node_id if method == "DeactivateNode" else request.node.node_id
        node = self.nodes.check(caller, claimed)
        if method == "DeactivateNode":
            await self.nodes.deactivate(caller, node)
            self.turns.end(node.id, "it went offline")
            return b""
        # Each call shows that the vehicle is alive, so a busy link needs no room for heartbeats.
        await self.nodes.heartbeat(caller, node)
        match method:
            case "SendNodeHeartbeat":
                return FLEET.response(method, success=True)
            case "GetRun" | "GetFab" | "PullObject":
                return await self.turns.fetch(caller, node.id, method, request, piece)
            case "PushMessages":
                upload = self.turns.announce(node.id, request)
                wanted = sorted(upload.missing) or [upload.id]
                return FLEET.response(method, objects_to_push=wanted, session_id=upload.id)
            case "PushObject":
                await self.turns.push(caller, node.id, request, piece)
                return FLEET.response(method, stored=True)
        # ConfirmMessageReceived stops here: with it, a vehicle could delete any object.
        return b""

    async def _hold(self, caller: Caller, claimed: int) -> bytes:
        """Answer a pull when there is a message, so that an idle vehicle costs next to nothing."""
        deadline = time.monotonic() + fleet_api.HOLD_SECONDS
        while True:
            self.campaign.check(caller.pseudonym, time.time())
            if self.campaign.plan.finished:
                raise Refused(Reason.FINISHED, "training has finished")
            node = self.nodes.check(caller, claimed).id
            wake_event = self.turns.wake_event(node)
            if message := await asyncio.shield(self.turns.pull(caller, node)):
                return message
            # The hold ends with the pseudonym, and the vehicle comes back under its next one.
            left = min(deadline - time.monotonic(), caller.pseudonym.end - time.time())
            with suppress(TimeoutError):
                await asyncio.wait_for(wake_event.wait(), max(left, 0))
            if not wake_event.is_set():
                return b""


def _piece(context: Context) -> Piece:
    headers = headers_of(context)
    offset, size = headers.get(fleet_api.OFFSET_HEADER, 0), headers.get(fleet_api.SIZE_HEADER)
    return Piece.model_validate({"offset": offset, "size": size})
