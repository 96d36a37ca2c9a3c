"""The gateway's calls to the SuperLink."""

import asyncio
from collections.abc import Mapping
from typing import Any

import httpx

from defend_wire import flower
from defend_wire.flower import CONTROL, FLEET, Proto
from pki.errors import Reason, Refused

Headers = Mapping[str, str]
_REFUSALS = {
    401: (Reason.NODE_UNKNOWN, "the server does not know this node, as after a restart"),
    403: (Reason.UNASKED, "that run is over"),
    412: (Reason.NODE_RETIRED, "this node key was retired; make a new one"),
}
_CALLS_AT_ONCE = 4


class SuperLink:
    """Limits calls for objects and all other calls apart, so that heartbeats never queue."""

    def __init__(self, address: str) -> None:
        transport = httpx.AsyncHTTPTransport(**flower.transport_options(address))
        self._http = httpx.AsyncClient(
            base_url=flower.base_url(address), transport=transport, timeout=60
        )
        self._objects, self._others = (asyncio.Semaphore(_CALLS_AT_ONCE) for _ in range(2))

    async def fleet(self, method: str, request: Proto, node: Headers) -> bytes:
        """Call the Fleet API with a node's own proof of its key."""
        async with self._objects if method.endswith("Object") else self._others:
            return await self._post(FLEET.http_path(method), request, node)

    async def control(self, method: str, **fields: Any) -> Proto:
        """Call the Control API."""
        async with self._others:
            request = CONTROL.request(method, **fields)
            reply = await self._post(CONTROL.http_path(method), request, {})
        return CONTROL.parse_response(method, reply)

    async def _post(self, path: str, request: Proto, node: Headers) -> bytes:
        headers = {"content-type": flower.MEDIA_TYPE, "accept": flower.MEDIA_TYPE, **node}
        try:
            reply = await self._http.post(
                path, content=request.SerializeToString(), headers=headers
            )
        except httpx.TransportError as error:
            raise Refused(Reason.UNREACHABLE, "the server's SuperLink does not answer") from error
        if reply.is_success:
            return reply.content
        other = (Reason.UNREACHABLE, f"the server's SuperLink answered {reply.status_code}")
        raise Refused(*_REFUSALS.get(reply.status_code, other))
