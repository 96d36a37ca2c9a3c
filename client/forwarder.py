"""What a stock SuperNode takes for its SuperLink: Flower's HTTP API, on loopback.

A SuperNode gives a request 30 s, and one whose download fails half way keeps the broken task and
never replies again. So it hears of a message only when all of it is here, and hands over its reply
at once. The link's faults never reach it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from http import HTTPStatus
from typing import Any

from client.fleet_client import Download, FleetClient
from defend_wire import fleet_api, flower, node_proof
from defend_wire.flower import FLEET, Proto
from pki.errors import Reason, Refused

PATIENCE = 25
_METHODS = {FLEET.http_path(method): method for method in fleet_api.METHODS}
_OF_THE_NODE = {Reason.NODE_UNKNOWN, Reason.NODE_RETIRED}


class _Pending(Exception):
    """The gateway has not answered yet. The SuperNode will ask again."""


class Forwarder:
    """An ASGI application for the holder of the node key. `failures` gets what it cannot handle."""

    def __init__(self, gateway: FleetClient, train: Callable[[], Awaitable[None]]) -> None:
        """`train` wakes the worker, and returns when the SuperNode has its reply."""
        self._gateway, self._train = gateway, train
        self._tasks: dict[str, asyncio.Task[Any]] = {}
        self._trainings: set[asyncio.Future[None]] = set()
        self._message = Download({}, {})
        self._announcement: Proto = None
        self._reply: dict[str, bytes] = {}
        self._missing: set[str] = set()
        self._node_is_gone = False
        self.failures: asyncio.Queue[BaseException] = asyncio.Queue()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        status, body = await self._handle(scope, receive)
        head = [("content-type", flower.MEDIA_TYPE), ("content-length", str(len(body)))]
        encoded = [(name.encode(), value.encode()) for name, value in head]
        await send({"type": "http.response.start", "status": int(status), "headers": encoded})
        await send({"type": "http.response.body", "body": body})

    async def leave(self) -> None:
        """End all calls, and tell the server, so that no round waits for this vehicle."""
        self.cancel()
        await self._gateway.deactivate()

    def cancel(self) -> None:
        """End all calls."""
        while self._tasks:
            self._tasks.popitem()[1].cancel()

    async def _handle(self, scope: Any, receive: Any) -> tuple[HTTPStatus, bytes]:
        if not self._is_own_node(scope["headers"]):
            return HTTPStatus.UNAUTHORIZED, b""
        if not (method := _METHODS.get(scope["path"])):
            return HTTPStatus.NOT_FOUND, b""
        parts, more = [], True
        while more:
            event = await receive()
            parts.append(event.get("body", b""))
            more = event.get("more_body", False)
        try:
            if method == "ActivateNode" or not self._node_is_gone:
                request = FLEET.parse_request(method, b"".join(parts))
                return HTTPStatus.OK, await self._answer(method, request)
        except _Pending:
            if not self._node_is_gone:
                # An empty pull is repeated after 3 s, and a failed call after ever longer pauses.
                empty = method == "PullMessages"
                return HTTPStatus.OK if empty else HTTPStatus.SERVICE_UNAVAILABLE, b""
        return HTTPStatus.UNAUTHORIZED, b""  # at which a SuperNode exits

    def _is_own_node(self, headers: list[tuple[bytes, bytes]]) -> bool:
        """Any local user can reach the port, and must not get to speak as this vehicle."""
        try:
            key, signed_at = node_proof.check(
                {name.decode(): value.decode() for name, value in headers}
            )
        except ValueError:
            return False
        recent = abs(time.time() - signed_at) < flower.PROOF_SECONDS
        return key == self._gateway.public_key and recent

    async def _answer(self, method: str, request: Proto) -> bytes:
        match method:
            case "ActivateNode":
                if method not in self._tasks:
                    self.cancel()
                self._node_is_gone = False
                return await self._result(method, self._gateway.activate)
            case "DeactivateNode":
                await self.leave()
            case "SendNodeHeartbeat":
                if method not in self._tasks or self._tasks[method].done():
                    self._start(method, self._gateway.heartbeat())
                return FLEET.response(method, success=True).SerializeToString()
            case "PullMessages":
                self._message = await self._result(method, self._receive)
                return self._message.answers[method]
            case "GetRun" | "GetFab":
                return self._message.answers.get(method, b"")
            case "PullObject":
                return self._message.objects.get(request.object_id, b"")
            case "ConfirmMessageReceived":
                await self._await_training()
            case "PushMessages":
                self._announcement, self._reply = request, {}
                self._missing = set(flower.object_ids(request.message_object_trees[0]))
                return FLEET.response(method, objects_to_push=self._missing).SerializeToString()
            case "PushObject":
                self._collect(request.object_id, request.object_content)
                return FLEET.response(method, stored=True).SerializeToString()
        return b""

    async def _receive(self) -> Download:
        # Until the reply has arrived, a pull would give the same message again.
        if upload := self._tasks.get("PushObject"):
            await asyncio.wait([upload])
        return await self._gateway.receive()

    async def _await_training(self) -> None:
        """Hold the SuperNode while it trains. Left alone, it looks for the reply twice a second."""
        self._message = Download({}, {})
        training = asyncio.ensure_future(self._train())
        self._trainings.add(training)
        training.add_done_callback(self._trainings.discard)
        await asyncio.wait([training], timeout=PATIENCE)

    def _collect(self, object_id: str, content: bytes) -> None:
        if object_id in self._missing:
            self._reply[object_id] = content
            self._missing.remove(object_id)
            if not self._missing:
                reply, self._reply = self._reply, {}
                self._start("PushObject", self._gateway.send(self._announcement, reply))

    async def _result(self, name: str, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """The result of `work`, which goes on from one request of the SuperNode to the next."""
        task = self._tasks.get(name) or self._start(name, work())
        await asyncio.wait([task], timeout=PATIENCE)
        if task.done() and self._tasks.get(name) is task:
            del self._tasks[name]
        if not task.done() or task.cancelled() or task.exception():
            raise _Pending
        return task.result()

    def _start(self, name: str, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self._tasks[name] = asyncio.create_task(work)
        task.add_done_callback(self._report)
        return task

    def _report(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            if isinstance(error, Refused) and error.reason in _OF_THE_NODE:
                self._node_is_gone = True
            self.failures.put_nowait(error)
