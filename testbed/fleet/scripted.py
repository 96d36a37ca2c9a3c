"""A vehicle that a test or benchmark drives call by call."""

import time
from typing import Any

import grpc
from flwr.app import Error, Message, RecordDict
from safetensors.numpy import load

from client.worker import sign_update
from defend_wire import codec, fleet_api, flower, node_proof, records
from defend_wire.codec import Weights
from defend_wire.flower import FLEET
from pki import keys, tls
from pki.certificates import Credential, subject_of
from pki.client import PkiClient
from pki.errors import Reason
from pki.holder import Holder
from pki.wallet import Wallet, enrol

_OPTIONS = [*tls.CLIENT_OPTIONS, ("grpc.max_receive_message_length", fleet_api.MAX_MESSAGE_BYTES)]


class ScriptedVehicle:
    """Has real credentials and a node key, and neither a SuperNode nor images."""

    def __init__(self, holder: Holder, gateway: str, server: str = "server") -> None:
        enrol(holder)
        with PkiClient(holder.pki, holder.trust) as pki:
            self.wallet = Wallet(holder, pki.campaign(server))
        self.holder, self.gateway = holder, gateway
        self.node_key, self.node_id = keys.new_key(), 0
        self.tag = subject_of(self.pseudonym().certificate).name
        self.headers = dict(fleet_api.VERSIONS)
        """The metadata of each call, besides the proof."""
        self._channel: tuple[str, grpc.Channel] | None = None

    def pseudonym(self) -> Credential:
        """The pseudonym of this moment."""
        while not self.wallet.has_pseudonym(now := time.time()):
            self.wallet.refill(now)
        return self.wallet.pseudonym(now)

    def tls(self, credential: Credential) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.holder.trust.pem.encode(), *credential.tls_pair)

    def proof(self, at: float | None = None) -> tuple[tuple[str, str], ...]:
        """The metadata with which a SuperNode proves that it holds its key."""
        return tuple(node_proof.make(self.node_key, at or time.time()).items())

    @property
    def public_key(self) -> bytes:
        return node_proof.spelling(self.node_key.public_key())

    def request(self, method: str, **fields: Any) -> bytes:
        """A request of the Fleet service, made as this node unless `fields` say otherwise."""
        form = FLEET.request(method).DESCRIPTOR
        own = {
            "node": {"node_id": self.node_id},
            "node_id": self.node_id,
            "public_key": self.public_key,
        }
        values = {name: own[name] for name in own if name in form.fields_by_name} | fields
        return FLEET.request(method, **values).SerializeToString()

    def send(self, path: str, request: bytes, credential: Credential | None = None) -> bytes:
        """Call under `credential`, or else the current pseudonym, on a lasting connection."""
        while True:
            used = credential or self.pseudonym()
            if not self._channel or self._channel[0] != used.chain:
                channel = grpc.secure_channel(self.gateway, self.tls(used), _OPTIONS)
                self._channel = (used.chain, channel)
            metadata = (*self.proof(), *self.headers.items())
            try:
                return self._channel[1].unary_unary(path)(request, 120, metadata)
            except grpc.RpcError as error:
                refusal = tls.from_status(error)
            over = time.time() >= used.certificate.not_valid_after_utc.timestamp()
            rotated = over and refusal.reason in (Reason.EXPIRED, Reason.UNREACHABLE)
            if credential or not (rotated or refusal.reason == Reason.RATE):
                raise refusal
            time.sleep(0.1)

    def call(self, method: str, **fields: Any) -> Any:
        """Call the Fleet service."""
        reply = self.send(fleet_api.FLEET + method, self.request(method, **fields))
        return FLEET.parse_response(method, reply)

    def activate(self) -> None:
        self.node_id = self.call("ActivateNode").node_id

    def receive(self) -> Message:
        """Wait for a message, and fetch all of it."""
        while not (pulled := self.call("PullMessages")).messages_list:
            self.call("SendNodeHeartbeat")
        self.call("SendNodeHeartbeat")
        tree, run = pulled.message_object_trees[0], pulled.messages_list[0].metadata.run_id
        objects = {
            object_id: self.call("PullObject", run_id=run, object_id=object_id).object_content
            for object_id in flower.object_ids(tree)
        }
        return flower.inflate(tree.object_id, objects)

    def signed(self, message: Message, update: Weights | bytes) -> RecordDict:
        """The content of a proper reply that holds `update`, which may be encoded already."""
        instruction, model = records.read_instruction(message.content)[0], model_of(message)
        data = (
            update if isinstance(update, bytes) else codec.encode(update, model, instruction.codec)
        )
        self.pseudonym()
        return records.write_update(data, sign_update(self.wallet, instruction.round, model, data))

    def announce(self, reply: Message) -> dict[str, bytes]:
        """Begin to upload a reply. Returns the objects that the gateway wants, by id."""
        envelope, tree, objects = flower.deflate(reply)
        pushed = self.call("PushMessages", messages_list=[envelope], message_object_trees=[tree])
        return {object_id: objects[object_id] for object_id in pushed.objects_to_push}

    def push(self, objects: dict[str, bytes]) -> None:
        """Upload objects of an announced reply."""
        for object_id, content in objects.items():
            self.call("PushObject", object_id=object_id, object_content=content)

    def answer(self, message: Message, content: RecordDict | Error) -> None:
        """Upload a whole reply."""
        self.push(self.announce(Message(content, reply_to=message)))


def model_of(message: Message) -> Weights:
    """The global model in a training message."""
    return load(records.read_instruction(message.content)[1])
