"""The callers and calls that the gateway refuses."""

import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from defend_wire import fleet_api
from defend_wire.statements import Part
from pki import tls
from pki.address import split_address
from pki.certificates import DAY, subject_of
from pki.folder import Pki, PkiSettings


def test_no_certificate(fleet):
    credentials = grpc.ssl_channel_credentials(fleet.pki.trust.pem.encode())
    with (
        grpc.secure_channel(fleet.gateway, credentials, tls.CLIENT_OPTIONS) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        channel.unary_unary(fleet_api.PLAN)(b"")
    assert tls.from_status(caught.value).reason == "unreachable"  # in the handshake


def test_an_expired_early_foreign_or_long_term_certificate(paced, fleet, refused, tmp_path):
    vehicle, now = fleet.scripted(activate=False), time.time()
    assert vehicle.send(fleet_api.PLAN, b"", paced.pseudonym_for(vehicle, now - 9, now + 999))
    with Pki.create(tmp_path / "foreign", PkiSettings()) as foreign:
        stranger = foreign.pca.credential.certify(subject_of(vehicle.pseudonym().certificate), DAY)
    for credential, reason in [
        (paced.pseudonym_for(vehicle, now - 99, now - 9), "unreachable"),  # in the handshake
        (paced.pseudonym_for(vehicle, now + 999, now + 9999), "unreachable"),
        (stranger, "unreachable"),
        (vehicle.holder.credential(), "role"),
        (paced.pseudonym_for(vehicle, now - 9, now + 999, campaign="0" * 32), "campaign"),
    ]:
        with refused(reason):
            vehicle.send(fleet_api.PLAN, b"", credential)


def test_a_pseudonym_that_expires_on_a_live_connection(paced, fleet, refused, until):
    vehicle = paced.idle()

    def held_to_its_end():
        brief = paced.pseudonym_for(vehicle, time.time() - 9, time.time() + 3)
        pull = (fleet_api.FLEET + "PullMessages", vehicle.request("PullMessages"), brief)
        return vehicle.send(*pull) == b"" and pull

    pull = until(held_to_its_end)
    time.sleep(0.01)  # a timer may fire a moment early
    with refused("expired"):
        vehicle.send(*pull)


def test_tls_1_2(fleet, tmp_path):
    """gRPC's own client cannot be held to TLS 1.2, so this writes one HTTP/2 request itself."""
    fleet.scripted(activate=False).pseudonym().save(tmp_path / "own.pem")
    context = ssl.create_default_context(cadata=fleet.pki.trust.pem)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(tmp_path / "own.pem")
    context.set_alpn_protocols(["h2"])
    fields = {":method": "POST", ":scheme": "https", ":path": fleet_api.PLAN, ":authority": "x"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    head = b"".join(bytes([0, len(k), *k.encode(), len(v), *v.encode()]) for k, v in fields.items())
    frames = [(4, 0, 0, b""), (1, 4, 1, head), (0, 1, 1, bytes(5))]
    plain = socket.create_connection(split_address(fleet.gateway), timeout=60)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        for kind, flags, stream, body in frames:
            connection.sendall(
                len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body
            )
        answer = b""
        while b"grpc-status" not in answer:
            answer += connection.recv(9999) or pytest.fail("closed without an answer")
    assert b"campaign" not in answer
    assert fleet.metric("defend_refusals_total", reason="tls_version") == 1


def test_another_vehicles_node_key_or_id(paced, fleet, refused):
    victim, thief = paced.idle(), paced.idle()
    with refused("forged"):
        thief.call("DeactivateNode", node_id=victim.node_id)
    with refused("node_key"):
        thief.call("ActivateNode", public_key=victim.public_key)
    borrower = fleet.scripted(activate=False)
    borrower.node_key, borrower.node_id = victim.node_key, victim.node_id
    for method in ("ActivateNode", "PullMessages", "DeactivateNode"):
        with refused("node_key"):
            borrower.call(method)
    assert victim.call("SendNodeHeartbeat").success


def test_a_missing_false_or_skewed_proof_of_the_node_key(paced, refused, monkeypatch):
    vehicle = paced.idle()
    good, other = vehicle.proof(), paced.idle().proof()
    for proof, reason in [
        ((), "node_key"),
        ((good[0], *other[1:]), "node_key"),
        (vehicle.proof(time.time() + 999), "clock"),
        (vehicle.proof(time.time() - 999), "clock"),
    ]:
        with monkeypatch.context() as patch, refused(reason):
            patch.setattr(vehicle, "proof", lambda proof=proof: proof)
            vehicle.call("SendNodeHeartbeat")


def test_a_second_node_at_once_also_by_concurrent_requests(paced, fleet, refused, until):
    holder = fleet.holder()
    twins = [fleet.scripted(holder, activate=False) for _ in range(3)]
    paced.guests += twins
    with ThreadPoolExecutor(3) as pool:
        errors = [f.exception() for f in [pool.submit(twin.activate) for twin in twins]]
    assert sorted(error.reason for error in errors if error) == 2 * ["second_identity"]
    twins.sort(key=lambda twin: twin.node_id)
    twins[-1].call("DeactivateNode")
    until(lambda: twins[0].activate() or True)  # a vehicle that lost its key can come back
    with refused("node_unknown"):
        twins[-1].call("SendNodeHeartbeat")


@pytest.mark.parametrize(
    "path",
    [
        "/flwr.proto.Control/StartRun",
        "/flwr.proto.Control/UnregisterNode",
        "/flwr.proto.Runtime/AcquireTask",
        "/flwr.proto.Fleet/RegisterNode",
        "/flwr.proto.Fleet/UnregisterNode",
        "/v1/control/start-run",
        "/defend.Rounds/Expect",
    ],
)
def test_control_runtime_and_other_calls(fleet, refused, path):
    with refused("forbidden"):
        fleet.scripted(activate=False).send(path, b"")


def test_unreadable_requests_and_other_files(paced, refused):
    vehicle = paced.idle()
    for path in (fleet_api.FLEET + "PushMessages", fleet_api.DOWNLOAD):
        with refused("malformed"):
            vehicle.send(path, b"\xff../../server/credential.pem")
    with refused("unknown"):
        vehicle.send(fleet_api.DOWNLOAD, Part(sha256="0" * 64, offset=0).model_dump_json().encode())


def test_a_flood_costs_only_its_sender(paced, fleet):
    flooder, other = fleet.scripted(activate=False), paced.idle()
    credentials, answered = flooder.tls(flooder.pseudonym()), 0
    versions = tuple(flooder.headers.items())
    with (
        grpc.secure_channel(fleet.gateway, credentials, tls.CLIENT_OPTIONS) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        while answered < 400 * paced.rate:
            answered += bool(channel.unary_unary(fleet_api.PLAN)(b"", 60, versions))
    assert tls.from_status(caught.value).reason == "rate"
    assert answered >= 4 * paced.rate
    assert other.call("SendNodeHeartbeat").success
