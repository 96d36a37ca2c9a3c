"""Runs the commands and health checks of the compose testbed as processes, Grafana's excepted.

A volume becomes a folder, and each HOST:PORT a free port on loopback. Nothing else changes.
"""

import json
import math
import os
import re
import subprocess
import sysconfig
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from defend_common.processes import LOOPBACK, free_address
from pki.folder import Pki
from server.store import RunFolder

PATIENCE = 300
ADDRESS = re.compile(r"(?:0\.0\.0\.0|pki|server|metrics|prometheus):(\d+)")


class Stack:
    def __init__(self, compose, stages, root, folder):
        self.services, self.folder, self.processes = compose["services"], folder, {}
        self._stages, self._addresses = stages, defaultdict(free_address)
        self._paths = {"/opt/defend": root / "docker", "/testbed": folder}
        self._paths |= {"/etc/prometheus": folder / "etc", "/prometheus": folder / "prometheus"}
        self.cars = [name for name in self.services if name.startswith("car-")]
        for name in [*self.services, "etc"]:
            (folder / name).mkdir()
        for volume in self.services["prometheus"]["volumes"]:
            if volume["type"] == "bind":
                text = Path(volume["source"]).read_text()
                Path(self.local(volume["target"])).write_text(self.local(text))

    def local(self, text):
        paths = "(?:^|(?<==))(" + "|".join(self._paths) + ")"
        text = re.sub(paths, lambda found: str(self._paths[found[1]]), text)
        return ADDRESS.sub(lambda found: self._addresses[found[1]], text)

    def execute(self, name, command):
        home, path = self.folder / name, sysconfig.get_path("scripts") + os.pathsep
        env = {"HOME": str(home), "PATH": path + os.environ["PATH"]}
        with (self.folder / f"{name}.log").open("ab") as log:
            command = list(map(self.local, command))
            return psutil.Popen(command, cwd=home, env=env, stdout=log, stderr=subprocess.STDOUT)

    def start(self, name):
        service = self.services[name]
        stage = self._stages[service["build"]["target"]] if "build" in service else {}
        entry = json.loads(stage["ENTRYPOINT"]) if stage else [name]
        self.processes[name] = self.execute(name, [*entry, *service["command"]])
        return self.processes[name]

    def healthy(self, name):
        check = self.services[name]["healthcheck"]["test"][1:]
        return self.execute(name, check).wait(PATIENCE) == 0

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            failed = any(process.poll() for process in self.processes.values())
            assert not failed and time.monotonic() < deadline, self.logs()
            time.sleep(0.5)
        return result

    def logs(self):
        return "\n".join(f"{p.name}:\n{p.read_text()[-1500:]}" for p in self.folder.glob("*.log"))

    def listeners(self, name):
        found = []
        for process in self.processes[name], *self.processes[name].children(recursive=True):
            with suppress(psutil.Error):
                found += [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
        return found

    def query(self, expression):
        url = self.local("http://prometheus:9090/api/v1/query")
        reply = httpx.get(url, params={"query": expression}, trust_env=False, timeout=PATIENCE)
        return [float(series["value"][1]) for series in reply.json()["data"]["result"]]


@pytest.fixture(scope="module")
def stack(compose, stages, root, program, tmp_path_factory):
    """The testbed after its last round."""
    program("prometheus"), program("promtool")
    stack = Stack(compose, stages, root, tmp_path_factory.mktemp("compose"))
    try:
        assert stack.start("setup").wait(PATIENCE) == 0, stack.logs()
        stack.healthy_too_early = [n for n in ("pki", "server", "car-1") if stack.healthy(n)]
        for name in "prometheus", "pki", "server":
            stack.start(name)
            stack.until(lambda name=name: stack.healthy(name))
        # No round starts without the last vehicle, so the others are sure to be still running.
        for name in stack.cars[:-1]:
            stack.start(name)
        stack.until(lambda: len(stack.listeners("car-1")) >= 2 and stack.healthy("car-1"))
        stack.ports = {name: stack.listeners(name) for name in ("server", "car-1")}
        stack.start(stack.cars[-1])
        stack.until(lambda: stack.query("defend_finished") == [1])
        yield stack
    finally:
        running = [process for process in stack.processes.values() if process.poll() is None]
        for process in running:
            process.terminate()
        for process in psutil.wait_procs(running, 30)[1]:
            process.kill()


def test_health_checks_fail_before_their_services_start(stack):
    assert stack.healthy_too_early == []


def test_flower_listens_on_loopback_alone(stack):
    assert len(stack.ports["server"]) == 3  # gateway, metrics and SuperLink
    addresses = {address.ip for ports in stack.ports.values() for address in ports}
    assert {address.removeprefix("::ffff:") for address in addresses} == {LOOPBACK}


def test_every_vehicle_trains_and_the_honest_ones_get_the_model(stack):
    verdicts = RunFolder(stack.folder / "server/run").round(1)["verdicts"].values()
    assert sum(verdict["status"] not in ("missing", "invalid") for verdict in verdicts) == 6
    honest = [name for name in stack.cars if (stack.folder / name / "images/water").exists()]
    assert honest == stack.cars[:4]
    with Pki(stack.folder / "pki/pki") as pki:
        states = pki.ltca.vehicles()
    print(states)
    for name in honest:
        assert states[name] == "enrolled" and stack.processes[name].wait(PATIENCE) == 0
        assert (stack.folder / name / "credentials/model.safetensors").exists()


def test_the_audit_passes(stack):
    audit = ["defend", "audit", "run", "--pki", "/testbed/pki/pki"]
    stack.until(lambda: stack.query("defend_pending_heads") == [0])
    assert stack.execute("server", audit).wait(PATIENCE) == 0, stack.logs()


def test_a_second_setup_keeps_the_pki(stack):
    before = (stack.folder / "pki/pki/root.pem").read_text()
    assert stack.start("setup").wait(PATIENCE) == 0
    assert (stack.folder / "pki/pki/root.pem").read_text() == before


def test_every_dashboard_query_returns_data(stack, root):
    panels = json.loads((root / "deploy/grafana/dashboards/defend.json").read_text())["panels"]
    stack.until(lambda: stack.query("count_over_time(defend_round[5m]) > 1"))
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        query = query.replace("$server", stack.local("metrics:9464"))
        values = stack.query(query.replace("$__rate_interval", "5m"))
        # SRec and ASR are NaN while no pair is suspected.
        assert values and (re.search("srec|asr", query) or all(map(math.isfinite, values))), query


def test_alerts_use_series_that_exist(stack, root):
    groups = yaml.safe_load((root / "deploy/prometheus/alerts.yml").read_text())["groups"]
    text = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    wanted = set(re.findall(r"defend_\w+", text))
    for metric, label, values in re.findall(r'(defend_\w+)\{\s*(\w+)=~"(.*?)"', text):
        wanted |= {f'{metric}{{{label}="{value}"}}' for value in values.split("|")}
    assert [series for series in wanted if not stack.query(series)] == []
