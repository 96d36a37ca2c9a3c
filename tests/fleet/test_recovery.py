"""A training with two real vehicles, through every kind of crash."""

import asyncio
import hashlib
import stat
import time
from contextlib import suppress
from fractions import Fraction

import pytest
from safetensors import safe_open

from defend_wire.statements import Plan
from pki.certificates import Role
from pki.keys import public_pem
from pki.messages import Signed
from server.gateway.superlink import SuperLink

LIFETIME = 4
TRAINING = {"lifetime": LIFETIME, "vehicles": 2}


def state(fleet):
    checkpoint, log = fleet.run.checkpoint(), (fleet.out / "audit.jsonl").read_bytes()
    return checkpoint.round, checkpoint.defence.values["ratings"], log


def count_restarts(training):
    return [vehicle.output.count("Restarting the Flower node") for vehicle in training.vehicles]


@pytest.fixture
def fleet(training):
    return training.fleet


def test_the_server_learns_no_identity_and_two_campaigns_share_nothing(training, fleet):
    def known_to_server():
        """All that the server holds, the SuperLink's node list included."""
        command = fleet.server.child("flower-superlink").cmdline()
        superlink = SuperLink(command[command.index("flower-superlink") + 1])
        nodes = asyncio.run(superlink.control("ListNodes")).nodes_info
        files = [*fleet.out.rglob("*"), *(fleet.folder / "server").iterdir()]
        text = "".join(path.read_text("latin-1") for path in files if path.is_file())
        identifiers = {part for n in nodes for part in (n.name, n.node_id, n.public_key)}
        for record in fleet.run.rounds():
            for tag, signed in record["fleet"]["statements"].items():
                pseudonym = fleet.pki.trust.identify(signed["chain"], Role.PSEUDONYM)
                identifiers |= {tag, pseudonym.serial, public_pem(pseudonym.key)}
        return text + fleet.server.output + str(nodes), identifiers

    training.play()
    first_text, first = known_to_server()
    fleet.server.kill()
    fleet.out = fleet.folder / "second"
    training.start_campaign()
    training.play()
    second_text, second = known_to_server()
    assert len(second) >= 10
    assert not first & second
    for holder in training.holders:
        chain = holder.credential().chain
        key = public_pem(holder.credential().key.public_key())
        for secret in (holder.folder.name, chain.splitlines()[1], key.splitlines()[2]):
            assert secret not in first_text + second_text


def test_private_keys_are_readable_by_their_owner_only(training, fleet):
    training.await_real_replies()
    modes = {}
    for path in fleet.folder.rglob("*"):
        with suppress(OSError):  # a folder, or a pseudonym that has just been deleted
            if b"PRIVATE KEY" in path.read_bytes():
                modes[path.name] = modes.get(path.name, 0) | stat.S_IMODE(path.stat().st_mode)
    assert {"credential.pem", "node.key", "agent.pem"} < modes.keys()
    assert set(modes.values()) == {0o600}


def test_a_round_outlasts_several_pseudonyms_and_ratings_carry_over(training, until):
    struck, restarts = training.replace_scripted(), count_restarts(training)
    before = training.play(marked=struck)
    training.open_round()
    slot = time.time() // LIFETIME
    until(lambda: time.time() // LIFETIME >= slot + 2)
    long, after = training.play(), training.play()
    assert long["seconds"] > LIFETIME
    for tag in (*training.tags, struck.tag):
        assert len({r["fleet"]["statements"][tag]["chain"] for r in (before, after)}) == 2
        old, new = (record["verdicts"][tag]["rating"] for record in (before, after))
        assert new == pytest.approx(min(1, old + 0.1))
    assert after["verdicts"][struck.tag]["rating"] < 0.8
    assert count_restarts(training) == restarts


@pytest.mark.parametrize("victim", ["server.runtime", "server.gateway", "flower-superlink"])
def test_a_killed_server_process_loses_no_round_and_no_rating(training, fleet, until, victim):
    struck = training.replace_scripted()
    training.play(marked=struck)
    training.open_round()
    (done, ratings, log), app = state(fleet), fleet.server.child("server.runtime")
    starts = fleet.server.output.count("rounds done")
    fleet.server.child(victim).kill()
    until(lambda: not fleet.server.is_alive(app))
    until(lambda: fleet.server.output.count("rounds done") > starts)
    assert state(fleet) == (done, ratings, log)
    record = training.play()
    assert record["round"] == done + 1
    old = float(Fraction(ratings["ratings"][struck.tag]))
    assert record["verdicts"][struck.tag]["rating"] == pytest.approx(old + 0.05)


def test_a_vehicle_restarts_its_supernode_and_its_worker(training, until):
    training.open_round()
    restarts = count_restarts(training)
    training.vehicles[0].child("flower-supernode").kill()
    training.vehicles[1].child("client.worker").kill()
    until(lambda: count_restarts(training) == [count + 1 for count in restarts])
    training.play()
    training.play()


def test_a_vehicle_that_is_killed_in_training_finishes_that_round(training):
    training.await_real_replies()
    training.vehicles[0].child("client.worker").suspend()
    training.play()
    training.open_round()
    training.vehicles[0].kill()
    training.vehicles[0] = training.start_vehicle(0)
    training.play()


def test_a_revoked_vehicle_says_so_and_returns_when_it_is_reinstated(training, fleet, until):
    name, vehicle = training.holders[1].folder.name, training.vehicles[1]
    messages = training.await_real_replies()
    rounds = vehicle.output.count(": trained")
    fleet.pki.ra.set_revoked(name, True, "test", time.time())
    vehicle.says("this vehicle is revoked")
    until(lambda: fleet.metric("defend_vehicles_online") == 3)
    fleet.pki.ra.set_revoked(name, False, "test", time.time())
    until(lambda: fleet.metric("defend_vehicles_online") == 4)
    for scripted, message in zip(training.scripted, messages, strict=True):
        fleet.reply(scripted, message)
    assert training.play()["verdicts"][training.tags[1]]["rating"] == pytest.approx(0.85)
    assert vehicle.output.count(": trained") > rounds


def test_an_exclusion_outlasts_the_death_of_the_pki_and_of_the_gateway(
    training, fleet, until, refused
):
    attacker = training.replace_scripted()
    while training.play(marked=attacker)["verdicts"][attacker.tag]["rating"] > 0.2:
        pass
    training.await_real_replies()
    successor = fleet.scripted()
    for vehicle in training.scripted:
        vehicle.wallet.refill(time.time())
    fleet.authority.kill()
    assert training.play(marked=attacker)["verdicts"][attacker.tag]["status"] == "excluded"
    training.scripted[1] = successor
    until(lambda: fleet.metric("defend_pending_revocations") == 1)
    with refused("revoked"):
        attacker.call("SendNodeHeartbeat")
    gateway = fleet.server.child("server.gateway")
    gateway.kill()
    until(lambda: not fleet.server.is_alive(gateway))
    until(lambda: fleet.metric("defend_pending_revocations") == 1)
    name = attacker.holder.folder.name
    assert fleet.pki.ltca.vehicles()[name] == "enrolled"
    fleet.start_pki()
    until(lambda: fleet.pki.ltca.vehicles()[name] == "revoked")
    assert attacker.tag not in training.play()["verdicts"]
    # An excluded vehicle counts towards min-vehicles, and would let rounds begin without all.
    fleet.pki.ra.set_revoked(name, False, "test", time.time())
    until(lambda: attacker.tag in training.play()["reinstated"])


def test_a_run_that_a_full_disk_stops_ends_with_a_signed_model_and_a_good_log(training, fleet):
    training.play()
    messages, training.is_over = training.await_real_replies(), True
    before, family = state(fleet), fleet.server.process.children()
    (fleet.out / "checkpoint.safetensors.partial").symlink_to("/dev/full")
    for vehicle, message in zip(training.scripted, messages, strict=True):
        fleet.reply(vehicle, message)
    assert fleet.server.status() == 2
    assert "No space left on device. All that was stored is whole" in fleet.server.output
    assert not any(map(fleet.server.is_alive, family))
    assert state(fleet) == before

    rounds = fleet.run.finished_rounds() + 1
    fleet.start_server(**training.settings, rounds=rounds)
    assert training.play()["round"] == rounds
    for vehicle, holder in zip(training.vehicles, training.holders, strict=True):
        assert vehicle.status() == 0
        signed = Signed.model_validate_json((holder.folder / "model.signature.json").read_text())
        plan, _ = holder.trust.open(signed, Plan, Role.SERVER)
        model = holder.folder / "model.safetensors"
        assert plan.model.sha256 == hashlib.sha256(model.read_bytes()).hexdigest()
        with safe_open(model, "numpy") as file:
            assert file.metadata()["model_sha256"] == fleet.run.summary()["model_sha256"]
    assert fleet.run.summary()["revoked"] == len(fleet.run.summary()["excluded"])
    assert fleet.defend("pki", "heads", "pki", "--out", "heads.json").status() == 0
    audit = fleet.defend("audit", fleet.out, "--root", "pki/root.pem", "--head", "heads.json")
    assert audit.status() == 0, audit.output
