"""What becomes of bad, forged and lost replies."""

import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flwr.app import Error, Message, RecordDict
from safetensors.numpy import save

from defend_wire import fleet_api, flower, records
from defend_wire.statements import Statement
from pki.trust import sign
from server.gateway.turns import MAX_DELIVERIES
from testbed.fleet.scripted import model_of


def test_oversized_messages_and_replies(paced, refused):
    vehicle, message = paced.asked()
    with refused("oversized"):
        vehicle.call("PushObject", object_content=bytes(fleet_api.MAX_MESSAGE_BYTES))
    with refused("oversized"):
        vehicle.answer(message, vehicle.signed(message, bytes(2**21)))
    with refused("oversized"):
        many = {str(n): records.blob_record(bytes([n])) for n in range(50)}
        vehicle.answer(message, RecordDict(many))


def test_an_array_that_repeats_one_chunk_past_the_limit(paced, refused):
    vehicle, message = paced.asked()
    content = vehicle.signed(message, bytes(2**19))
    array = content["update"]["blob"]
    vars(array)["_chunks"] = 9999 * array.slice_array()
    with refused("oversized"):
        vehicle.answer(message, content)


def test_nobody_can_get_another_vehicle_struck(paced, fleet, refused):
    liar, own, victim, theirs = paced.asked(2)
    poison = model_of(own) | {"head.bias": np.full(2, 1000, np.float32)}
    with refused("forged"):  # even with the victim's message in hand
        liar.answer(theirs, liar.signed(theirs, poison))
    with refused("unasked"):
        vars(theirs.metadata)["_dst_node_id"] = liar.node_id
        liar.answer(theirs, liar.signed(theirs, poison))
    # A true envelope around a message that names the victim as its sender.
    reply = Message(liar.signed(own, poison), reply_to=own)
    envelope, _, _ = flower.deflate(reply)
    vars(reply.metadata)["_src_node_id"] = victim.node_id
    _, tree, objects = flower.deflate(reply)
    envelope.metadata.message_id = tree.object_id
    liar.call("PushMessages", messages_list=[envelope], message_object_trees=[tree])
    with refused("forged"):
        liar.push(objects)
    run, secret = theirs.metadata.run_id, theirs.metadata.message_id
    with refused("unasked"):
        liar.call("PullObject", run_id=run, object_id=secret)
    liar.call("ConfirmMessageReceived", run_id=run, message_object_id=secret)
    fleet.reply(victim)
    fleet.reply(liar, own, marked=True)
    verdicts = paced.advance()
    assert (verdicts[victim.tag]["status"], verdicts[liar.tag]["status"]) == ("accepted", "struck")


def test_a_false_object_tree_cannot_spoil_anothers_reply(paced, refused):
    liar, own, victim, theirs = paced.asked(2)
    content = victim.signed(theirs, model_of(theirs))
    reply = Message(liar.signed(own, model_of(own)), reply_to=own)
    # Both send the same array, and the liar claims that it needs an object that never comes.
    (envelope, tree, objects), ghost = flower.deflate(reply), b"ArrayChunk  1\0x"
    shared = next(
        b for b in tree.children[0].children if b.object_id == content["update"].object_id
    )
    shared.children.add(object_id=hashlib.sha256(ghost).hexdigest())
    liar.call("PushMessages", messages_list=[envelope], message_object_trees=[tree])
    liar.push(objects)
    victim.answer(theirs, content)
    with refused("malformed"):
        liar.call("PushObject", object_id=shared.children[-1].object_id, object_content=ghost)
    liar.call("DeactivateNode")
    assert paced.advance()[victim.tag]["status"] == "accepted"


def test_a_message_is_handed_out_again_and_answered_once(paced, fleet, refused):
    vehicle, message = paced.asked()
    vehicle.activate()  # as after a restart
    assert vehicle.receive().metadata.message_id == message.metadata.message_id
    fleet.reply(vehicle, message)
    with refused("unasked"):
        fleet.reply(vehicle, message, marked=True)
    assert paced.advance()[vehicle.tag]["status"] == "accepted"


def test_a_round_does_not_wait_for_a_vehicle_that_keeps_losing_its_message(paced):
    vehicle, _ = paced.asked()
    for _ in range(MAX_DELIVERIES - 1):
        vehicle.receive()
    with ThreadPoolExecutor(1) as pool:
        next_message = pool.submit(vehicle.receive)
        assert "gave no good reply" in paced.advance()[vehicle.tag]["reason"]
        assert next_message.result()


def test_a_vehicles_error_is_its_verdict_and_costs_no_rating(paced):
    vehicle, message = paced.asked()
    vehicle.answer(message, Error(2, "MemoryError\x1b[2J"))
    verdict = paced.advance()[vehicle.tag]
    assert (verdict["status"], verdict["rating"]) == ("missing", None)
    assert "MemoryError\\x1b" in verdict["reason"]


def test_unsigned_replayed_borrowed_and_altered_updates(paced, fleet):
    vehicle, message, other, _ = paced.asked(2)
    data = save(model_of(message))
    earlier = vehicle.signed(message, data)
    vehicle.answer(message, earlier)
    other.call("DeactivateNode")

    def signed_in_the_past(message):
        signed = json.loads(records.read_statement(vehicle.signed(message, data)))
        old = paced.pseudonym_for(vehicle, time.time() - 9999, time.time() - 999)
        statement = Statement.model_validate_json(signed["body"])
        return records.write_update(data, sign(old, statement).model_dump_json())

    def altered(message):
        statement = records.read_statement(vehicle.signed(message, data))
        return records.write_update(data + b" ", statement)

    paced.advance()
    for content_for, reason in [
        (lambda _: records.write_update(data), "not signed"),
        (lambda _: records.write_update(data, "{}"), "unreadable"),
        (lambda _: earlier, "another campaign, round or model"),
        (lambda message: other.signed(message, data), "another vehicle"),
        (signed_in_the_past, "another time"),
        (altered, "another update"),
    ]:
        message = vehicle.receive()
        vehicle.answer(message, content_for(message))
        verdict = paced.advance()[vehicle.tag]
        assert verdict["status"] == "invalid"
        assert reason in verdict["reason"]


def test_a_vehicle_that_never_took_its_last_messages_gets_the_next(paced, fleet, until):
    vehicle = paced.idle()
    for _ in range(2):
        paced.advance()
        vehicle.call("DeactivateNode")
        until(lambda: vehicle.activate() or True)  # activations are limited to one a second
    paced.advance()
    pulled = vehicle.call("PullMessages")
    assert pulled.messages_list
    fleet.reply(vehicle)
    assert paced.advance()[vehicle.tag]["status"] == "accepted"
