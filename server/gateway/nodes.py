"""The tie between a link tag and its one Flower node. The SuperLink's node list stores it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from defend_wire.flower import FLEET, HEARTBEAT_SECONDS, OFFLINE_SECONDS
from pki.errors import Reason, Refused
from pki.rate import RateLimit
from server.gateway.admission import Caller
from server.gateway.superlink import SuperLink

MAX_KEYS = 20
"""The node keys that one vehicle may use up while the gateway runs. Each stays in the SuperLink."""
_RELAY_SECONDS = 5  # the shortest time between two heartbeats of a node to the SuperLink
_NEVER = -float("inf")


@dataclass
class Node:
    """A vehicle's node."""

    id: int
    key: bytes
    heard: float = _NEVER
    """When the vehicle last showed that it is alive, in monotonic time."""
    relayed: float = _NEVER
    """When the SuperLink was last told so."""

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self.heard < OFFLINE_SECONDS


class Nodes:
    """Registers each vehicle's node under its link tag, which is all that the ServerApp sees."""

    def __init__(self, superlink: SuperLink) -> None:
        self._superlink = superlink
        self._nodes: dict[str, Node] = {}
        self._tags: dict[bytes, str] = {}
        self._registered: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._activations = RateLimit(1)

    async def load(self) -> None:
        """Take over the nodes that an earlier gateway registered."""
        for info in (await self._superlink.control("ListNodes")).nodes_info:
            self._tags[info.public_key] = info.name
            if info.status != "unregistered":
                heard = time.monotonic() if info.status == "online" else _NEVER
                self._nodes[info.name] = Node(info.node_id, info.public_key, heard)

    def online(self) -> set[int]:
        """The ids of the nodes that are alive."""
        return {node.id for node in self._nodes.values() if node.is_alive}

    def of(self, tags: Iterable[str]) -> list[Node]:
        """The nodes of those vehicles that have one."""
        return [self._nodes[tag] for tag in tags if tag in self._nodes]

    def check(self, caller: Caller, claimed: int) -> Node:
        """The caller's node, if the call is made with its key and under its id."""
        self._check_owner(caller)
        node = self._nodes.get(caller.tag)
        if node is None or node.key != caller.key:
            raise Refused(Reason.NODE_UNKNOWN, "the server does not know this node")
        if claimed != node.id:
            raise Refused(Reason.FORGED, "the call is made under another node's id")
        return node

    async def activate(self, caller: Caller) -> Node:
        """Bring the caller's node online. A new key replaces the old one if that is offline."""
        self._activations.check(caller.tag, time.monotonic())
        async with self._locks[caller.tag]:
            self._check_owner(caller)
            node = self._nodes.get(caller.tag)
            if node is None or node.key != caller.key:
                node = await self._register(caller, node)
            # A heartbeat brings a node online from any state. Flower's ActivateNode refuses one
            # that was killed and still counts as online.
            await self._relay_heartbeat(caller, node)
            return node

    async def deactivate(self, caller: Caller, node: Node) -> None:
        """Take a node offline."""
        async with self._locks[caller.tag]:
            if node.is_alive:
                node.heard = node.relayed = _NEVER
                request = FLEET.request("DeactivateNode", node_id=node.id)
                with suppress(Refused):  # it is offline already
                    await self._superlink.fleet("DeactivateNode", request, caller.proof)

    async def heartbeat(self, caller: Caller, node: Node) -> None:
        """Keep a node online for Flower's usual time, whatever the vehicle asks for."""
        if time.monotonic() - node.relayed >= _RELAY_SECONDS:
            await self._relay_heartbeat(caller, node)

    async def retire(self, tag: str) -> None:
        """Unregister a vehicle's node, if it has one."""
        async with self._locks[tag]:
            await self._unregister(tag)

    def _check_owner(self, caller: Caller) -> None:
        if self._tags.get(caller.key, caller.tag) != caller.tag:
            raise Refused(Reason.NODE_KEY, "this node key belongs to another vehicle")

    async def _register(self, caller: Caller, old: Node | None) -> Node:
        if old and old.is_alive:
            raise Refused(Reason.SECOND_IDENTITY, "this vehicle is online with another node key")
        if self._registered[caller.tag] >= MAX_KEYS:
            raise Refused(Reason.FORBIDDEN, f"this vehicle has used up its {MAX_KEYS} node keys")
        self._tags[caller.key] = caller.tag
        await self._unregister(caller.tag)
        made = await self._superlink.control("RegisterNode", public_key=caller.key, name=caller.tag)
        node = Node(made.node_id, caller.key)
        self._nodes[caller.tag] = node
        self._registered[caller.tag] += 1
        return node

    async def _unregister(self, tag: str) -> None:
        if node := self._nodes.get(tag):
            await self._superlink.control("UnregisterNode", node_id=node.id)
            del self._nodes[tag]

    async def _relay_heartbeat(self, caller: Caller, node: Node) -> None:
        node.heard, method = time.monotonic(), "SendNodeHeartbeat"
        request = FLEET.request(
            method, node={"node_id": node.id}, heartbeat_interval=HEARTBEAT_SECONDS
        )
        reply = await self._superlink.fleet(method, request, caller.proof)
        if not FLEET.parse_response(method, reply).success:
            raise Refused(Reason.NODE_UNKNOWN, "the server does not know this node")
        node.relayed = node.heard
