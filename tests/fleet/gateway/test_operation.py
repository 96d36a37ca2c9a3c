"""Revocation, renewal and monitoring on a running server."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from defend_wire import fleet_api
from pki import keys, tls
from pki.certificates import DAY


def test_a_revoked_vehicle_is_cut_off_on_its_live_connection(paced, fleet, refused, until):
    vehicle, calls = paced.idle(), fleet.metric("defend_calls_total")
    until(lambda: fleet.metric("defend_vehicles_online") == 3)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(vehicle.call, "PullMessages")
        until(lambda: fleet.metric("defend_calls_total") > calls)
        assert fleet.defend("pki", "revoke", "pki", vehicle.tag).status() == 0
        with refused("revoked"):
            held.result()
    with refused("revoked"):
        vehicle.call("SendNodeHeartbeat")
    with refused("revoked"):
        vehicle.wallet.refill(time.time() + 2 * DAY)
    until(lambda: fleet.metric("defend_vehicles_online") == 2)


def test_exclusion_leads_to_revocation_and_reinstatement_resets_the_rating(
    paced, fleet, refused, until
):
    vehicle, _ = paced.asked()
    for _ in range(4):
        fleet.reply(vehicle, marked=True)
        verdict = paced.advance()[vehicle.tag]
    assert verdict["status"] == "excluded"
    name = vehicle.holder.folder.name
    until(lambda: fleet.pki.ltca.vehicles()[name] == "revoked")
    with refused("revoked"):
        vehicle.activate()
    until(lambda: fleet.metric("defend_pending_revocations") == 0)
    paced.advance()

    assert fleet.defend("pki", "reinstate", "pki", name).status() == 0
    until(lambda: vehicle.send(fleet_api.PLAN, b""))
    with refused("node_retired"):
        vehicle.activate()
    vehicle.node_key = keys.new_key()
    vehicle.activate()
    paced.advance()
    number = fleet.reply(vehicle)
    assert paced.advance()[vehicle.tag]["rating"] == pytest.approx(0.85)
    assert vehicle.tag not in fleet.run.checkpoint().defence.values["ratings"]["blacklist"]
    assert fleet.record(number)["reinstated"] == [vehicle.tag]
    entries = map(json.loads, (fleet.out / "audit.jsonl").read_text().splitlines())
    kinds = [e["kind"] for e in entries if e.get("tag") == vehicle.tag and e["kind"] != "verdict"]
    assert kinds == ["exclusion", "revocation", "reinstatement"]
    assert fleet.defend("audit", "run", "--pki", "pki").status() == 0


def test_a_renewed_certificate_is_served_without_a_restart(fleet):
    expiry = fleet.metric("defend_certificate_expiry_timestamp_seconds")
    hosts = ("--host", "127.0.0.1", "--host", "new.example")
    assert fleet.defend("pki", "server", "pki", "--out", "server", *hosts).status() == 0
    assert "new.example" in tls.probe(fleet.gateway, fleet.pki.trust, "it").hosts
    assert fleet.metric("defend_certificate_expiry_timestamp_seconds") > expiry + 300 * DAY


def test_metrics_follow_the_run_with_bounded_labels(paced, fleet, until):
    series = {(sample.name, *sample.labels.values()) for sample in fleet.metrics()}
    struck = fleet.metric("defend_verdicts_total", status="struck")
    vehicle, message = paced.asked()
    number = fleet.reply(vehicle, message, marked=True)
    paced.advance()
    until(lambda: fleet.metric("defend_round") == number)
    assert fleet.metric("defend_verdicts_total", status="struck") == struck + 1
    for name in ("gacc", "srec", "asr"):
        assert fleet.metric(f"defend_validation_{name}") == fleet.record(number)["validation"][name]
    assert fleet.metric("defend_bytes_total", direction="in") > 0
    assert {(sample.name, *sample.labels.values()) for sample in fleet.metrics()} == series


def test_only_the_gateway_and_the_metrics_have_a_port(fleet):
    ports = {
        c.laddr
        for p in fleet.server.process.children()
        for c in p.net_connections()
        if c.status == "LISTEN"
    }
    assert {f"127.0.0.1:{a.port}" for a in ports} == {fleet.gateway, fleet.metrics_address}
