"""A node's calls to the gateway's Fleet service: whole messages in, whole replies out."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from client.link import CALL_SECONDS, Link
from defend_wire import fleet_api, flower, node_proof
from defend_wire.flower import FLEET, Proto
from pki import keys
from pki.errors import Reason, Refused

_OF_ONE_MESSAGE = {Reason.UNASKED, Reason.OVERSIZED, Reason.MALFORMED}
_LEAVE_SECONDS = 2
log = logging.getLogger("defend")


@dataclass(frozen=True)
class Download:
    """The gateway's answers to all that a SuperNode asks about one message."""

    answers: dict[str, bytes]
    """By method."""
    objects: dict[str, bytes]
    """The answers to `PullObject`, by object id."""


class FleetClient:
    """A message whose round ends on the way is dropped here, and the next one is fetched."""

    def __init__(self, link: Link, key: keys.PrivateKey) -> None:
        self._link, self._key, self._node = link, key, 0
        self.public_key = node_proof.spelling(key.public_key())
        self._runs: dict[int, dict[str, bytes]] = {}
        self._objects: dict[str, bytes] = {}

    async def activate(self) -> bytes:
        """Bring the node online, and return the gateway's answer."""
        request = FLEET.request("ActivateNode", public_key=self.public_key).SerializeToString()
        reply = await self._link.call(fleet_api.FLEET + "ActivateNode", request, self._proof)
        self._node = FLEET.parse_response("ActivateNode", reply).node_id
        return reply

    async def deactivate(self) -> None:
        """Try for a moment to take the node offline, so that no round waits for it."""
        if self._node:
            path, method = fleet_api.FLEET + "DeactivateNode", "DeactivateNode"
            request = FLEET.request(method, node_id=self._node).SerializeToString()
            with suppress(Refused, TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._link.call_once(path, request, self._proof())

    async def heartbeat(self) -> None:
        """Tell the gateway that the node is alive."""
        await self._call("SendNodeHeartbeat")

    async def receive(self) -> Download:
        """Wait for a message, and fetch all of it."""
        while True:
            if pulled := await self._call("PullMessages", fleet_api.HOLD_SECONDS + CALL_SECONDS):
                try:
                    return await self._download(pulled)
                except Refused as refusal:
                    _drop("message", refusal)

    async def send(self, announcement: Proto, objects: dict[str, bytes]) -> None:
        """Upload a reply, given as its `PushMessages` request and its objects."""
        self._objects = {}
        try:
            path = fleet_api.FLEET + "PushMessages"
            reply = await self._link.call(path, announcement.SerializeToString(), self._proof)
            wanted = set(FLEET.parse_response("PushMessages", reply).objects_to_push)
            for object_id in wanted & objects.keys():
                request_for = partial(self._push_request, object_id)
                path = fleet_api.FLEET + "PushObject"
                await self._link.send(path, objects[object_id], request_for, self._proof)
        except Refused as refusal:
            _drop("reply", refusal)

    async def _download(self, pulled: bytes) -> Download:
        response = FLEET.parse_response("PullMessages", pulled)
        run = response.messages_list[0].metadata.run_id
        if run not in self._runs:
            self._runs = {run: await self._describe(run)}
        # A round that is played again sends the same model, so its download goes on.
        wanted = flower.object_ids(response.message_object_trees[0])
        self._objects = {name: self._objects[name] for name in wanted if name in self._objects}
        for object_id in wanted:
            if object_id not in self._objects:
                request = self._request("PullObject", run_id=run, object_id=object_id)
                path = fleet_api.FLEET + "PullObject"
                self._objects[object_id] = await self._link.fetch(path, request, self._proof)
        return Download({"PullMessages": pulled, **self._runs[run]}, self._objects)

    async def _describe(self, run: int) -> dict[str, bytes]:
        described = await self._call("GetRun", run_id=run)
        fab_hash = FLEET.parse_response("GetRun", described).run.fab_hash
        fab = await self._call("GetFab", run_id=run, hash_str=fab_hash)
        if FLEET.parse_response("GetFab", fab).fab.content != fleet_api.bundle():
            raise Refused(
                Reason.BUNDLE,
                "the server sent an app bundle that this vehicle does not trust; both must run "
                "compatible releases of defend",
            )
        return {"GetRun": described, "GetFab": fab}

    async def _call(self, method: str, timeout: float = CALL_SECONDS, **fields: Any) -> bytes:
        request = self._request(method, **fields)
        return await self._link.call(fleet_api.FLEET + method, request, self._proof, timeout)

    def _request(self, method: str, **fields: Any) -> bytes:
        return FLEET.request(method, node={"node_id": self._node}, **fields).SerializeToString()

    def _push_request(self, object_id: str, piece: bytes) -> bytes:
        return self._request("PushObject", object_id=object_id, object_content=piece)

    def _proof(self) -> dict[str, str]:
        return node_proof.make(self._key, time.time())


def _drop(what: str, refusal: Refused) -> None:
    if refusal.reason not in _OF_ONE_MESSAGE:
        raise refusal
    log.warning("Dropped this round's %s: %s", what, refusal)
