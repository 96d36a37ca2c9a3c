"""The messages of the current round: handing each to its vehicle, and taking the reply."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from defend_wire import flower
from defend_wire.flower import FLEET, Proto
from pki.errors import Reason, Refused
from server.gateway.admission import Caller
from server.gateway.metrics import Metrics
from server.gateway.superlink import SuperLink
from server.gateway.transfer import Piece, TransferClock
from server.gateway.upload import Upload
from server.gateway_client import Expectation, TurnState

MAX_DELIVERIES = 5
"""How often a message is handed out again to a vehicle that lost it."""
_AWAIT_SECONDS = 0.5
_MAX_PULLS = 100


@dataclass
class Turn:
    """One vehicle's part in the round."""

    node: int
    message_id: str
    started: float = field(default_factory=time.monotonic)
    pulled: Proto | None = None
    """The SuperLink's answer to the pull that gave the message."""
    sent: dict[str, int] = field(default_factory=dict)
    """For each object of the message, how far the vehicle has read it."""
    unsent: set[str] = field(default_factory=set)
    deliveries: int = 0
    failure: str = ""
    upload: Upload | None = None
    down: TransferClock = field(default_factory=TransferClock)
    up: TransferClock = field(default_factory=TransferClock)
    forwarding: asyncio.Lock = field(default_factory=asyncio.Lock)
    over: asyncio.Event = field(default_factory=asyncio.Event)

    def state(self) -> TurnState:
        """What the ServerApp is told."""
        now = time.monotonic()
        return TurnState(
            answered=self.over.is_set() and not self.failure,
            failure=self.failure,
            transfer_seconds=self.down.seconds(now) + self.up.seconds(now),
        )


class Turns:
    """A vehicle can read its own message and answer it once. All else about messages is refused."""

    def __init__(self, superlink: SuperLink, metrics: Metrics) -> None:
        self._superlink, self._metrics = superlink, metrics
        self._round = Expectation(run=0)
        self._turns: dict[int, Turn] = {}
        self._by_message: dict[str, Turn] = {}
        self._answers: dict[str, bytes] = {}
        self._fetching: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._pulling: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_pulled: dict[int, Proto] = {}
        self._wake_events: dict[int, asyncio.Event] = {}
        metrics.awaited.set_function(lambda: sum(bool(self._open(node)) for node in self._turns))

    def expect(self, expectation: Expectation) -> None:
        """Begin a round, and wake its vehicles."""
        self._round, self._answers, self._fetching = expectation, {}, defaultdict(asyncio.Lock)
        self._turns = {node: Turn(node, id_) for node, id_ in expectation.messages.items()}
        self._by_message = {turn.message_id: turn for turn in self._turns.values()}
        for node in self._turns:
            self.wake(node)

    async def await_reply(self, message_id: str) -> TurnState:
        """Wait a moment for a turn to end, and say how far it has got."""
        if not (turn := self._by_message.get(message_id)):
            return TurnState(failure="its round is over")
        with suppress(TimeoutError):
            await asyncio.wait_for(turn.over.wait(), _AWAIT_SECONDS)
        return turn.state()

    def wake(self, node: int | None = None) -> None:
        """Make the held pulls of a node, or of all, look again."""
        for id_ in list(self._wake_events) if node is None else [node]:
            if event := self._wake_events.pop(id_, None):
                event.set()

    def wake_event(self, node: int) -> asyncio.Event:
        """What `wake` sets next."""
        return self._wake_events.setdefault(node, asyncio.Event())

    def end(self, node: int, why: str) -> None:
        """Give up on a node's reply, so that the round does not wait for it."""
        if turn := self._open(node):
            turn.upload, turn.failure = None, why
            turn.over.set()
        self.wake(node)

    def end_absent(self, online: set[int]) -> None:
        """Give up on the nodes that are not online."""
        for node in self._turns.keys() - online:
            if self._open(node):
                self.end(node, "it went offline")

    async def pull(self, caller: Caller, node: int) -> bytes:
        """The node's message, if it has one that it has not answered."""
        async with self._pulling[node]:
            if (turn := self._open(node)) and not turn.pulled:
                await self._take_message(caller, turn)
        if turn is None or turn is not self._open(node):
            return b""
        if not turn.pulled:
            self.end(node, "the SuperLink has lost its message")
            return b""
        if turn.deliveries >= MAX_DELIVERIES:
            self.end(node, f"it took its message {MAX_DELIVERIES} times, and gave no good reply")
            return b""
        turn.deliveries += 1
        return turn.pulled.SerializeToString()

    async def fetch(
        self, caller: Caller, node: int, method: str, request: Proto, piece: Piece
    ) -> bytes:
        """The run, the bundle or an object of the node's message, from the SuperLink only once."""
        turn, name = self._turn(node), getattr(request, "object_id", method)
        if request.run_id != self._round.run or (method == "PullObject" and name not in turn.sent):
            raise Refused(Reason.UNASKED, "that is not part of this node's message")
        answers, key = self._answers, f"{method} {name}"
        async with self._fetching[key]:
            if key not in answers:
                answers[key] = await self._superlink.fleet(method, request, caller.proof)
        data = piece.of(answers[key])
        if method == "PullObject" and piece.offset <= turn.sent[name]:
            turn.sent[name] = max(turn.sent[name], piece.offset + len(data))
            if turn.sent[name] == len(answers[key]):
                turn.unsent.discard(name)
        turn.down.advance(time.monotonic(), sum(turn.sent.values()), bool(turn.unsent))
        return data

    def announce(self, node: int, request: Proto) -> Upload:
        """Begin a reply. Announcing the same one again continues it."""
        turn = self._turn(node)
        assert turn.pulled
        upload = Upload(request, turn.pulled.messages_list[0].metadata, self._round.max_bytes)
        if turn.upload is None or turn.upload.request != request:
            turn.upload = upload
        turn.up.advance(time.monotonic(), turn.upload.received, more=True)
        return turn.upload

    async def push(self, caller: Caller, node: int, request: Proto, piece: Piece) -> None:
        """Take a piece of a reply. With the last one, the reply goes to the SuperLink."""
        turn, content = self._turn(node), request.object_content
        if not (upload := turn.upload):
            raise Refused(Reason.UNASKED, "no reply has been announced")
        upload.add(request.object_id, content, piece.offset, piece.size or len(content))
        turn.up.advance(time.monotonic(), upload.received, more=True)
        if upload.missing:
            return
        async with turn.forwarding:
            if turn.over.is_set():
                return
            upload.check()
            await self._forward(caller, upload)
            turn.upload = None
            turn.over.set()
            self._metrics.reply_seconds.observe(time.monotonic() - turn.started)

    def _open(self, node: int) -> Turn | None:
        turn = self._turns.get(node)
        if (
            turn
            and not turn.over.is_set()
            and time.monotonic() - turn.started < self._round.seconds
        ):
            return turn
        return None

    def _turn(self, node: int) -> Turn:
        if not (turn := self._open(node)) or not turn.pulled:
            raise Refused(Reason.UNASKED, "this node has no open message; its round may be over")
        return turn

    async def _take_message(self, caller: Caller, turn: Turn) -> None:
        """Pull past the messages of rounds that the node missed, up to that of its turn.

        The SuperLink gives each message once. The last one is kept, because a turn that ends
        during this search can find the message of the next. An empty answer does not end the
        search: the SuperLink gives one for each missed message whose objects are deleted.
        """
        request = FLEET.request("PullMessages", node={"node_id": turn.node})
        for _ in range(_MAX_PULLS):
            pulled = self._last_pulled.get(turn.node)
            if pulled and pulled.messages_list[0].metadata.message_id == turn.message_id:
                break
            if turn is not self._open(turn.node):
                return
            reply = await self._superlink.fleet("PullMessages", request, caller.proof)
            if (answer := FLEET.parse_response("PullMessages", reply)).messages_list:
                self._last_pulled[turn.node] = answer
        else:
            return
        turn.pulled = pulled
        turn.unsent = set(flower.object_ids(pulled.message_object_trees[0]))
        turn.sent = dict.fromkeys(turn.unsent, 0)

    async def _forward(self, caller: Caller, upload: Upload) -> None:
        reply = await self._superlink.fleet("PushMessages", upload.request, caller.proof)
        session = FLEET.parse_response("PushMessages", reply)
        for object_id in dict.fromkeys(session.objects_to_push):
            request = FLEET.request(
                "PushObject",
                node=upload.request.node,
                run_id=self._round.run,
                session_id=session.session_id,
                object_id=object_id,
                object_content=upload.objects[object_id],
            )
            await self._superlink.fleet("PushObject", request, caller.proof)
