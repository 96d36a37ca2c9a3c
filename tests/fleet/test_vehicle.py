"""What `defend vehicle` says when it cannot take part, and the set-up that is started by hand."""

import asyncio
import shlex
import sys
import time
from types import SimpleNamespace

import pytest

from client.agent import Agent
from client.settings import AgentSettings
from client.status import vehicle_status
from defend_common.processes import first, free_address
from pki import service
from pki.address import split_address
from pki.certificates import DAY, Credential, Role, Subject
from pki.folder import Pki, PkiSettings
from server.supervisor import superlink_command

# A server whose ServerApp starts its run with another bundle.
FOREIGN_SERVER = """
import asyncio, sys, tomllib
from server.deployment import GatewaySettings, ServerSettings
from server.supervisor import supervise
APP = '''
import runpy, defend_wire.fleet_api as api
api._PROJECT = api._PROJECT.replace("client.app:make_client_app", "os:abort")
runpy.run_module("server.runtime", run_name="__main__")
'''
settings = ServerSettings(**tomllib.load(open("server.toml", "rb")))
gateway = GatewaySettings(**settings.model_dump(include=set(GatewaySettings.model_fields)))
asyncio.run(supervise(gateway, 9, [sys.executable, "-Pc", APP, settings.model_dump_json()]))
"""


@pytest.fixture(scope="module")
def fleet(new_fleet):
    """The PKI runs in this process, and the SuperLink is started by hand."""
    with new_fleet() as fleet:
        pki = service.serve(fleet.pki, fleet.pki.settings.address)
        fleet.spawn(superlink_command(superlink := free_address()))
        fleet.start_server(superlink=superlink, per_round=2)
        yield fleet
        pki.stop(0)


def failure(vehicle):
    assert vehicle.status() == 2
    assert "Traceback" not in vehicle.output
    return vehicle.output


def test_a_wrong_ca(fleet, tmp_path):
    with Pki.create(tmp_path / "pki", PkiSettings(port=fleet.pki.settings.port)) as other:
        assert "wrong CA" in failure(fleet.start_vehicle(other.invite("car", tmp_path / "car")))


def test_a_wrong_host_name(fleet):
    address = fleet.gateway.replace("127.0.0.1", "localhost")
    assert "wrong host name" in failure(fleet.start_vehicle(fleet.holder(), "--server", address))


def test_an_expired_server_certificate(fleet):
    good = Credential.load(path := fleet.folder / "server" / "credential.pem")
    subject, now = Subject(Role.SERVER, "server", hosts=["127.0.0.1"]), time.time()
    chain = fleet.pki.ra.credential.issue(subject, good.key.public_key(), now - DAY, now - 60)
    Credential(good.key, chain).save(path)
    try:
        assert "has expired and must be renewed" in failure(fleet.start_vehicle(fleet.holder()))
        assert "certificate expired" in failure(fleet.defend("server", "--config", "server.toml"))
    finally:
        good.save(path)


def test_clock_skew(fleet, monkeypatch):
    later = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
    monkeypatch.setattr(service, "time", later)
    output = failure(fleet.start_vehicle(fleet.holder()))
    assert "clock skew" in output and "behind the PKI" in output


def test_an_unreachable_server(fleet):
    vehicle = fleet.start_vehicle(fleet.holder(), "--server", free_address(), "--wait", 0)
    assert "cannot reach the server" in failure(vehicle)


def test_revocation(fleet):
    fleet.pki.ra.set_revoked((holder := fleet.holder()).folder.name, True, "", time.time())
    assert "this vehicle is revoked" in failure(fleet.start_vehicle(holder, "--wait", 0))


def test_labels_that_cannot_be_read(fleet, tmp_path):
    (labels := tmp_path / "labels.txt").touch()
    assert str(labels) in failure(fleet.start_vehicle(fleet.holder(), "--data", labels))


def test_a_vehicle_that_stays_outlasts_a_campaign_in_which_it_cannot_train(fleet, until):
    holder = fleet.holder()
    settings = AgentSettings(credentials=holder.folder, server=fleet.gateway, stay=True)

    async def gives_up_training():
        await asyncio.to_thread(
            until, lambda: vehicle_status(holder.folder)["activity"] == "cannot train"
        )
        return "still running"

    agent = Agent(settings, [sys.executable, "-c", "input(); exit(2)"])
    assert asyncio.run(first(agent.run(), gives_up_training())) == "still running"


def test_both_flower_commands_started_by_hand(fleet, until):
    ports = [split_address(free_address())[1] for _ in range(2)]
    holder, other = fleet.holder(), fleet.scripted()
    vehicle = fleet.start_vehicle(holder, "--agent-port", ports[0], "--supernode-port", ports[1])
    vehicle.says("Start the SuperNode with: ")
    fleet.spawn(shlex.split(vehicle.output.partition("SuperNode with: ")[2].splitlines()[0]))
    verdicts = fleet.record(fleet.reply(other))["verdicts"]
    assert verdicts[fleet.tag(holder)]["status"] == "accepted"
    assert "another vehicle is running" in failure(fleet.start_vehicle(holder))
    vehicle.process.terminate()
    assert vehicle.status() == 0
    until(lambda: fleet.metric("defend_vehicles_online") == 1)


def test_a_vehicle_moves_to_a_new_campaign_and_refuses_its_foreign_bundle(fleet, until):
    vehicle = fleet.start_vehicle(fleet.holder())
    vehicle.says("Joined campaign")
    fleet.server.kill()
    fleet.out = fleet.folder / "foreign"
    fleet.configure(per_round=2)
    fleet.spawn([sys.executable, "-Pc", FOREIGN_SERVER]).says("Gateway on")
    until(lambda: fleet.metric("defend_pki_up"))
    fleet.scripted()
    assert "app bundle that this vehicle does not trust" in failure(vehicle)
    assert "trained" not in vehicle.output.partition(fleet.run.run["plan"]["campaign"])[2]
