"""Objects that cross in pieces."""

from flwr.app import Message

from defend_wire import fleet_api
from testbed.fleet.scripted import model_of


def call_with_piece(vehicle, offset, size, method, **fields):
    piece = {fleet_api.OFFSET_HEADER: str(offset), fleet_api.SIZE_HEADER: str(size)}
    vehicle.headers = fleet_api.VERSIONS | piece
    try:
        return vehicle.send(fleet_api.FLEET + method, vehicle.request(method, **fields))
    finally:
        vehicle.headers = dict(fleet_api.VERSIONS)


def test_a_reply_in_pieces_that_repeat_and_overlap(paced, refused):
    vehicle, message = paced.asked()
    objects = vehicle.announce(
        Message(vehicle.signed(message, model_of(message)), reply_to=message)
    )
    name, content = objects.popitem()
    vehicle.push(objects)

    def push(start, end, size=None):
        fields = {"object_id": name, "object_content": content[start:end]}
        call_with_piece(vehicle, start, size or len(content), "PushObject", **fields)

    push(0, 10)
    for start, size in (11, None), (-1, None), (0, 15):
        with refused("malformed"):
            push(start, 20, size)
    with refused("oversized"):
        push(10, 20, 2**40)
    for start, end in (0, 10), (5, 20), (0, 3), (20, None):
        push(start, end)
    assert paced.advance()[vehicle.tag]["status"] == "accepted"


def test_the_pieces_of_a_download_make_up_the_whole(paced):
    vehicle, message = paced.asked()
    fields = {"run_id": message.metadata.run_id, "object_id": message.metadata.message_id}
    whole = vehicle.call("PullObject", **fields).SerializeToString()
    pieces = [call_with_piece(vehicle, at, 99, "PullObject", **fields) for at in range(0, 999, 99)]
    assert (len(pieces[0]), pieces[-1], b"".join(pieces)) == (99, b"", whole)
