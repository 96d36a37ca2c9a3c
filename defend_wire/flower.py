"""Flower's internal wire formats: its protobuf calls, its objects and its HTTP clients.

Four other modules use Flower's internals, each to host an app: `server.runtime`, `client.worker`,
`testbed.local_grid` and `testbed.ray_engine`.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import httpx
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common import constant
from flwr.common.serde import message_to_proto
from flwr.proto import control_pb2, fleet_pb2, message_pb2
from flwr.supercore import constant as core_constant
from flwr.supercore.inflatable import inflatable_object, inflatable_utils
from flwr.supercore.protobuf.client import ProtobufClient
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

Proto: TypeAlias = Any
"""One of Flower's protobuf messages."""

MEDIA_TYPE = PROTOBUF_MEDIA_TYPE
SUPERLINK_NODE = constant.SUPERLINK_NODE_ID
HEARTBEAT_SECONDS = constant.HEARTBEAT_DEFAULT_INTERVAL
OFFLINE_SECONDS = constant.HEARTBEAT_PATIENCE * HEARTBEAT_SECONDS
"""The silence after which the SuperLink takes a node for offline."""
PROOF_SECONDS = constant.TIMESTAMP_TOLERANCE
"""How long the SuperLink accepts a node's signed time."""
PROOF_HEADERS = (
    core_constant.FLEET_HTTP_PUBLIC_KEY_HEADER,
    constant.TIMESTAMP_HEADER,
    core_constant.FLEET_HTTP_SIGNATURE_HEADER,
)
"""The headers with a node's key, a time, and the key's signature on that time."""


class Api:
    """The requests and responses of one of Flower's services, by the name of the method."""

    def __init__(self, module: Any, name: str) -> None:
        self._name = name.lower()
        self._methods = module.DESCRIPTOR.services_by_name[name].methods_by_name

    def http_path(self, method: str) -> str:
        """Where the SuperLink serves a method."""
        return f"/v1/{self._name}/{'-'.join(re.findall('[A-Z][a-z]+', method)).lower()}"

    def request(self, method: str, **fields: Any) -> Proto:
        """A request with these fields."""
        return GetMessageClass(self._methods[method].input_type)(**fields)

    def response(self, method: str, **fields: Any) -> Proto:
        """A response with these fields."""
        return GetMessageClass(self._methods[method].output_type)(**fields)

    def parse_request(self, method: str, data: bytes) -> Proto:
        """Raises protobuf's `DecodeError` if `data` is no such request."""
        return self.request(method).FromString(data)

    def parse_response(self, method: str, data: bytes) -> Proto:
        """Raises protobuf's `DecodeError` if `data` is no such response."""
        return self.response(method).FromString(data)


FLEET = Api(fleet_pb2, "Fleet")
CONTROL = Api(control_pb2, "Control")


def base_url(address: str) -> str:
    """The URL of a Flower program at HOST:PORT, or at the absolute path of a Unix socket."""
    return f"http://{'localhost' if address.startswith('/') else address}"


def transport_options(address: str) -> dict[str, Any]:
    """The arguments for an httpx transport that reaches `address`, and never through a proxy."""
    # Flower's programs drop a connection that has been idle for five seconds.
    limits = httpx.Limits(keepalive_expiry=2)
    return {"uds": address if address.startswith("/") else None, "verify": False, "limits": limits}


def route(client: ProtobufClient, address: str) -> None:
    """Send the calls of one of Flower's clients to `address`. Flower itself knows only TCP."""
    client.close()
    transport = httpx.HTTPTransport(**transport_options(address))
    client._client = httpx.Client(transport=transport, timeout=client._client.timeout)
    client._base_url = base_url(address)


def branches(tree: Proto) -> list[Proto]:
    """An object tree and all trees below it."""
    return list(inflatable_object.iterate_object_tree(tree))


def object_ids(tree: Proto) -> list[str]:
    """The distinct objects of a tree. An object's id is the SHA-256 of its content."""
    return list(dict.fromkeys(branch.object_id for branch in branches(tree)))


@dataclass(frozen=True)
class ObjectParts:
    """What the content of an object says of it."""

    children: list[str]
    chunks: list[str]
    """For an array, the objects that hold its data, in order. One may come many times."""
    metadata: Proto | None
    """For a message, its metadata."""


def read_object(content: bytes) -> ObjectParts:
    """Take an object apart. Raises `ValueError` if it is malformed."""
    try:
        inflatable_utils.validate_object_content(content)
        kind, children, _ = inflatable_object.get_object_head_values_from_object_content(content)
        if kind not in ("Array", "Message"):
            return ObjectParts(children, [], None)
        body = content.partition(core_constant.HEAD_BODY_DIVIDER)[2]
        if kind == "Message":
            return ObjectParts(children, [], message_pb2.Message.FromString(body).metadata)
        chunks = [children[at] for at in json.loads(body)["arraychunk_ids"]]
        return ObjectParts(children, chunks, None)
    except (
        LookupError,
        TypeError,
        RecursionError,
        DecodeError,
        inflatable_object.UnexpectedObjectContentError,
    ) as error:
        raise ValueError("the object is malformed") from error


def is_chunk(content: bytes) -> bool:
    """Whether an object holds a part of an array's data."""
    return content.startswith(b"ArrayChunk  ")


def set_message_id(message: Message, message_id: str) -> None:
    """Give a message the id that Flower would give it on its way."""
    vars(message.metadata)["_message_id"] = message_id


def deflate(message: Message) -> tuple[Proto, Proto, dict[str, bytes]]:
    """A message as it travels: its envelope, its object tree, and its objects by id."""
    set_message_id(message, message.object_id)
    parts = inflatable_object.get_all_nested_objects(message)
    return (
        message_to_proto(remove_content_from_message(message)),
        inflatable_object.get_object_tree(message),
        {object_id: part.deflate() for object_id, part in parts.items()},
    )


def inflate(message_id: str, objects: dict[str, bytes]) -> Message:
    """The message that these objects make up."""
    message = inflatable_utils.inflate_object_from_contents(message_id, dict(objects))
    assert isinstance(message, Message)
    set_message_id(message, message_id)
    return message
