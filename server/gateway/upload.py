"""A reply on its way in.

The SuperLink shares objects between messages and believes what a sender says of them. So a reply
is held here until it is whole and consistent, and one that never ends costs nobody else anything.
"""

import hashlib

from defend_wire import flower
from defend_wire.flower import Proto
from pki.errors import Reason, Refused

SMALL_BYTES = 2**16
"""The limit for everything but the chunks of an array."""
_SPARE_OBJECTS = 32
_BYTES_PER_OBJECT = 2**20


class Upload:
    """Collects the objects of one reply."""

    def __init__(self, request: Proto, asked: Proto, max_bytes: int) -> None:
        """`asked` is the metadata of the message that the sender was given."""
        if len(request.messages_list) != 1 or len(request.message_object_trees) != 1:
            raise Refused(Reason.MALFORMED, "a reply is one message with one object tree")
        self.request, self._asked, self._max_bytes = request, asked, max_bytes
        self._tree = request.message_object_trees[0]
        self._check_metadata(request.messages_list[0].metadata)
        if request.messages_list[0].metadata.message_id != self._tree.object_id:
            raise Refused(Reason.FORGED, "the message's id is not that of its objects")
        self._branches = flower.branches(self._tree)
        most = _SPARE_OBJECTS + max_bytes // _BYTES_PER_OBJECT
        if len(self._branches) > most or request.ByteSize() > SMALL_BYTES + 100 * most:
            raise Refused(Reason.OVERSIZED, f"a reply may have at most {most} objects")
        self.missing = {branch.object_id for branch in self._branches}
        self.objects: dict[str, bytes] = {}
        self._partial: dict[str, bytearray] = {}
        self.received = 0
        """The bytes that have arrived, each counted once."""

    @property
    def id(self) -> str:
        return self._tree.object_id

    def add(self, object_id: str, piece: bytes, offset: int, size: int) -> None:
        """Take the piece at `offset` of an object of `size` bytes. A repeat does no harm."""
        if object_id in self.objects:
            return
        if object_id not in self.missing:
            raise Refused(Reason.UNASKED, "the object is not part of the announced reply")
        partial = self._partial.setdefault(object_id, bytearray())
        if offset > len(partial) or offset + len(piece) > size:
            raise Refused(Reason.MALFORMED, "the piece does not continue its object")
        self._check_size(self.received - len(partial) + size)
        new = piece[len(partial) - offset :]
        partial += new
        self.received += len(new)
        if len(partial) >= size:
            self._complete(object_id, bytes(self._partial.pop(object_id)))

    def check(self) -> None:
        """Refuse a whole reply whose objects say something else than its announcement."""
        try:
            parts = {name: flower.read_object(content) for name, content in self.objects.items()}
            for branch in self._branches:
                if parts[branch.object_id].children != [c.object_id for c in branch.children]:
                    raise ValueError("the tree names other children than the object")
            if parts[self.id].metadata is None:
                raise ValueError("the root is no message")
        except ValueError:
            raise Refused(Reason.MALFORMED, "the reply's objects do not fit together") from None
        chunks = (chunk for branch in self._branches for chunk in parts[branch.object_id].chunks)
        self._check_size(sum(len(self.objects[chunk]) for chunk in chunks))
        # The ServerApp takes the sender from here, and Flower never compares it with the envelope.
        self._check_metadata(parts[self.id].metadata)

    def _complete(self, object_id: str, content: bytes) -> None:
        if hashlib.sha256(content).hexdigest() != object_id:
            raise Refused(Reason.FORGED, "the object does not have the hash that names it")
        if not flower.is_chunk(content) and len(content) > SMALL_BYTES:
            raise Refused(Reason.OVERSIZED, f"a record may have at most {SMALL_BYTES} bytes")
        self.objects[object_id] = content
        self.missing.remove(object_id)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Refused(Reason.OVERSIZED, f"a reply may have at most {self._max_bytes} bytes")

    def _check_metadata(self, metadata: Proto) -> None:
        asked = self._asked
        if (metadata.src_node_id, metadata.dst_node_id) != (
            asked.dst_node_id,
            flower.SUPERLINK_NODE,
        ):
            raise Refused(Reason.FORGED, "the reply is made under another node's id")
        if (metadata.reply_to_message_id, metadata.run_id) != (asked.message_id, asked.run_id):
            raise Refused(Reason.UNASKED, "the reply is not to this node's message of this round")
