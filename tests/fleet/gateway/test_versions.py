"""Vehicles of other releases."""

import io
import json
import subprocess
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

from defend_wire import fleet_api
from pki.errors import Refused

FIRST_RELEASE = "567f430"


def recorded(fleet, tag):
    return json.loads((fleet.out / "versions.json").read_text())["vehicles"].get(tag)


def test_the_run_folder_has_each_vehicles_latest_version(paced, fleet, until):
    vehicle = paced.idle()
    own = {"release": version("defend-fl"), "protocol": fleet_api.PROTOCOL}
    assert until(lambda: recorded(fleet, vehicle.tag)) == own
    vehicle.headers[fleet_api.RELEASE_HEADER] = "=cmd|<script>"
    vehicle.call("SendNodeHeartbeat")
    until(lambda: recorded(fleet, vehicle.tag) == own | {"release": None})


@pytest.mark.parametrize(
    ("protocol", "message"),
    [("1", "upgrade defend on this vehicle"), ("99", "on the server"), ("x", "must be a number")],
)
def test_another_protocol_is_refused_with_the_end_to_upgrade(fleet, protocol, message):
    vehicle = fleet.scripted(activate=False)
    vehicle.headers[fleet_api.PROTOCOL_HEADER] = protocol
    for call in vehicle.activate, lambda: vehicle.send(fleet_api.PLAN, b""):
        with pytest.raises(Refused, match=message):
            call()


def test_a_vehicle_of_the_first_release_is_told_to_upgrade(fleet, until, tmp_path, monkeypatch):
    root = Path(__file__).parents[3]
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have commit {FIRST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    vehicle = fleet.start_vehicle(holder := fleet.holder())
    assert vehicle.status() == 2
    assert "speaks protocol 1" in vehicle.output
    assert "upgrade defend on this vehicle" in vehicle.output
    assert until(lambda: recorded(fleet, fleet.tag(holder))) == {"release": None, "protocol": 1}
