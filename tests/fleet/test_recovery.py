"""One training through every kind of crash. The tests run in order, and build on each other.

Two real vehicles train with two scripted ones, which hold a round open while a party is killed.
"""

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
from pki.errors import Refused
from pki.keys import public_pem
from pki.messages import Signed
from server.gateway.superlink import SuperLink

LIFETIME = 4


class Training:
    def __init__(self, fleet, until):
        self.fleet, self._until = fleet, until
        self.holders = [fleet.holder(), fleet.holder()]
        self.vehicles = [fleet.start_vehicle(holder) for holder in self.holders]
        fleet.start_pki()
        fleet.start_server(per_round=4, min_vehicles=4)
        self.tags = [fleet.tag(holder) for holder in self.holders]
        self.pacer, self.attacker = fleet.scripted(), fleet.scripted()
        self.scripted = [self.pacer, self.attacker]

    def open_round(self):
        """The scripted vehicles' messages. They rejoin a restarted server as an agent would."""

        def rejoin_and_receive():
            for vehicle in self.scripted:
                try:
                    vehicle.call("SendNodeHeartbeat")
                except Refused as refusal:
                    if refusal.reason != "node_unknown":
                        raise
                    vehicle.activate()
            return [vehicle.receive() for vehicle in self.scripted]

        return self._until(rejoin_and_receive)

    def play(self, marked=False):
        """Play a round. Each real vehicle must get its update into it."""

        def answer():
            for vehicle, message in zip(self.scripted, self.open_round(), strict=True):
                number = self.fleet.reply(vehicle, message, marked and vehicle is self.attacker)
            return number

        record = self.fleet.record(self._until(answer))
        assert [record["verdicts"][tag]["status"] for tag in self.tags] == 2 * ["accepted"]
        return record

    def state(self):
        checkpoint = self.fleet.run.checkpoint()
        log = (self.fleet.out / "audit.jsonl").read_bytes()
        return checkpoint.round, checkpoint.defence.values["ratings"], log


@pytest.fixture(scope="module")
def training(new_fleet, until):
    with new_fleet(LIFETIME) as fleet:
        training = Training(fleet, until)
        training.play(marked=True)
        yield training


@pytest.fixture
def fleet(training):
    return training.fleet


def test_a_round_outlasts_several_pseudonyms_and_ratings_carry_over(training, until):
    before = training.play()
    training.open_round()
    slot = time.time() // LIFETIME
    until(lambda: time.time() // LIFETIME >= slot + 2)
    long, after = training.play(), training.play()
    assert long["seconds"] > LIFETIME
    for tag in training.tags:
        assert len({r["fleet"]["statements"][tag]["chain"] for r in (before, after)}) == 2
        old, new = (record["verdicts"][tag]["rating"] for record in (before, after))
        assert new == pytest.approx(min(1, old + 0.1))
    assert not any("Restarting" in vehicle.output for vehicle in training.vehicles)


@pytest.mark.parametrize("victim", ["server.runtime", "server.gateway", "flower-superlink"])
def test_a_killed_server_process_loses_no_round_and_no_rating(training, fleet, until, victim):
    training.open_round()
    (done, ratings, log), app = training.state(), fleet.server.child("server.runtime")
    starts = fleet.server.output.count("rounds done")
    fleet.server.child(victim).kill()
    until(lambda: not fleet.server.is_alive(app))
    until(lambda: fleet.server.output.count("rounds done") > starts)
    assert training.state() == (done, ratings, log)
    record = training.play()
    assert record["round"] == done + 1
    old = float(Fraction(ratings["ratings"][training.attacker.tag]))
    assert record["verdicts"][training.attacker.tag]["rating"] == pytest.approx(old + 0.05)


def test_a_vehicle_restarts_its_supernode_and_its_worker(training):
    training.open_round()
    training.vehicles[0].child("flower-supernode").kill()
    training.vehicles[1].child("client.worker").kill()
    for vehicle in training.vehicles:
        vehicle.says("Restarting the Flower node")
    training.play()
    training.play()


def test_a_vehicle_that_is_killed_in_training_finishes_that_round(training, fleet):
    training.play()
    messages, vehicle = training.open_round(), training.vehicles[0]
    vehicle.says(f"Round {messages[0].metadata.group_id}: trained")
    vehicle.child("client.worker").suspend()
    training.play()
    training.open_round()
    vehicle.kill()
    training.vehicles[0] = fleet.start_vehicle(training.holders[0])
    training.play()


def test_a_revoked_vehicle_says_so_and_returns_when_it_is_reinstated(training, fleet, until):
    name, vehicle = training.holders[1].folder.name, training.vehicles[1]
    messages = training.open_round()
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
    attacker = training.attacker
    while training.play(marked=True)["verdicts"][attacker.tag]["rating"] > 0.2:
        pass
    training.open_round()
    for vehicle in training.scripted:
        vehicle.wallet.refill(time.time())
    fleet.authority.kill()
    assert training.play(marked=True)["verdicts"][attacker.tag]["status"] == "excluded"
    training.scripted.remove(attacker)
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


def test_a_full_disk_stops_the_server_with_its_checkpoint_whole(training, fleet):
    messages = training.open_round()
    before, family = training.state(), fleet.server.process.children()
    (fleet.out / "checkpoint.safetensors.partial").symlink_to("/dev/full")
    for vehicle, message in zip(training.scripted, messages, strict=True):
        fleet.reply(vehicle, message)
    assert fleet.server.status() == 2
    assert "No space left on device. All that was stored is whole" in fleet.server.output
    assert not any(map(fleet.server.is_alive, family))
    assert training.state() == before


def test_the_run_ends_with_a_signed_model_and_a_log_that_passes(training, fleet):
    fleet.server.kill()
    rounds = fleet.run.finished_rounds() + 1
    fleet.start_server(per_round=4, min_vehicles=4, rounds=rounds)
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
    audit = fleet.defend("audit", "run", "--root", "pki/root.pem", "--head", "heads.json")
    assert audit.status() == 0, audit.output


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

    first_text, first = known_to_server()
    fleet.server.kill()
    fleet.out = fleet.folder / "second"
    for holder in training.holders:
        fleet.start_vehicle(holder)
    fleet.start_server(per_round=2)
    fleet.record(1)
    second_text, second = known_to_server()
    assert len(second) >= 10
    assert not first & second
    for holder in training.holders:
        chain = holder.credential().chain
        key = public_pem(holder.credential().key.public_key())
        for secret in (holder.folder.name, chain.splitlines()[1], key.splitlines()[2]):
            assert secret not in first_text + second_text


def test_private_keys_are_readable_by_their_owner_only(fleet):
    modes = {}
    for path in fleet.folder.rglob("*"):
        with suppress(OSError):  # a folder, or a pseudonym that has just been deleted
            if b"PRIVATE KEY" in path.read_bytes():
                modes[path.name] = modes.get(path.name, 0) | stat.S_IMODE(path.stat().st_mode)
    assert {"credential.pem", "node.key", "agent.pem"} < modes.keys()
    assert set(modes.values()) == {0o600}
