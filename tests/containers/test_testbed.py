"""The compose testbed as a user runs it."""

import json
import math
import re
import uuid

import pytest
import yaml

from tests.containers.stack import CARS, HONEST, PROJECT, ROOT, run

pytestmark = pytest.mark.timeout(1500)
_TRY_PORTS = """
import json, socket, sys
def answers(host, port):
    with socket.socket() as connection:
        connection.settimeout(2)
        return connection.connect_ex((host, port)) == 0
print(json.dumps([name for name, host, port in json.load(sys.stdin) if answers(host, port)]))
"""


@pytest.fixture(scope="module")
def stack(testbed):
    """The testbed after its last round."""
    with testbed(rounds=18) as stack:
        stack.until(stack.round, "the first round")
        stack.answered = answering_ports(stack)
        stack.await_end()
        yield stack


def listening_ports(stack, service):
    table = stack.execute(service, "sh", "-c", "cat /proc/net/tcp /proc/net/tcp6 2>&1 || true")
    return {int(port, 16) for port in re.findall(r":(\w{4}) \w+:0000 0A ", table)}


def answering_ports(stack):
    """Which of all the ports that the other containers listen on car-1 can connect to."""
    places = [(name, "fleet") for name in ("pki", "server", *CARS[1:])]
    places += [("server", "monitoring"), ("prometheus", "monitoring"), ("prometheus", "dashboard")]
    targets = [
        (f"{name}:{port}", stack.address(name, network), port)
        for name, network in places
        for port in listening_ports(stack, name)
    ]
    assert {"server:9464", "prometheus:9090"} <= {name for name, _, _ in targets}
    return json.loads(stack.execute("car-1", "python", "-c", _TRY_PORTS, stdin=json.dumps(targets)))


def test_both_attackers_are_revoked_and_nobody_else(stack):
    stack.check_attackers_alone_are_revoked()


def test_no_honest_car_is_struck(stack):
    stack.check_no_honest_strike()


def test_the_honest_cars_hold_the_signed_model(stack):
    stack.check_honest_cars_hold_the_signed_model()


def test_the_audit_passes(stack):
    stack.check_the_audit_passes()


def test_from_a_car_only_the_gateway_and_the_pki_answer(stack):
    assert sorted(stack.answered) == ["pki:9443", "server:8443"]


def test_the_host_has_no_address_on_the_cars_network(stack):
    network = json.loads(run("docker", "network", "inspect", f"{PROJECT}_fleet"))[0]
    assert network["Internal"]
    on_host = "docker", "run", "--rm", "--network", "host", "--entrypoint", "cat"
    routes = run(*on_host, f"{PROJECT}-pki", "/proc/net/route")
    assert "br-" in routes and f"br-{network['Id'][:12]}" not in routes


def test_health_checks_tell_what_is_up(stack):
    for name in "pki", "server", "prometheus", *HONEST:
        health = lambda name=name: stack.inspect(name)["State"]["Health"]["Status"]  # noqa: E731
        stack.until(lambda health=health: health() == "healthy", f"{name} to be healthy")
    check = "python", "/opt/defend/healthcheck.py"
    assert not stack.succeeds("server", *check, "listens", "server:8443", "server:9464")
    assert not stack.succeeds("car-1", *check, "pseudonym", "images")


def test_a_second_setup_keeps_the_pki(stack):
    before = stack.execute("pki", "cat", "pki/root.pem")
    stack.compose("run", "--rm", "-T", "setup")
    assert stack.execute("pki", "cat", "pki/root.pem") == before


def test_every_dashboard_query_returns_data(stack):
    panels = json.loads((ROOT / "deploy/grafana/dashboards/defend.json").read_text())["panels"]
    stack.until(lambda: stack.query("defend_finished") == [1], "Prometheus to see the end")
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        query = query.replace("$server", "metrics:9464")
        values = stack.query(query.replace("$__rate_interval", "5m"))
        # SRec and ASR are NaN while no pair is suspected.
        assert values and (re.search("srec|asr", query) or all(map(math.isfinite, values))), query


def test_alerts_use_series_that_exist(stack):
    groups = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    text = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    # A vehicle has this series only while it is being dropped: see tests/deploy/test_metrics.py.
    wanted = set(re.findall(r"defend_\w+", text)) - {"defend_vehicle_dropped_in_a_row"}
    for metric, label, values in re.findall(r'(defend_\w+)\{\s*(\w+)=~"(.*?)"', text):
        wanted |= {f'{metric}{{{label}="{value}"}}' for value in values.split("|")}
    assert [series for series in wanted if not stack.query(series)] == []


def test_a_build_notices_a_change_to_the_source(stack):
    added, image = ROOT / "pki" / "added_by_a_test.py", f"{PROJECT}-pki"
    added.write_text(f"print({(word := uuid.uuid4().hex)!r})")
    try:
        stack.compose("build", "pki")
    finally:
        added.unlink()
    command = "--rm", "--network=none", "--entrypoint=python", image, "-m", f"pki.{added.stem}"
    assert run("docker", "run", *command).strip() == word
