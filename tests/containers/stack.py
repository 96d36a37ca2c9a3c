"""The testbed of docker/compose.yaml on a Docker engine."""

import json
import os
import subprocess
import time
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).parents[2]
HONEST = ("car-1", "car-2", "car-3", "car-4")
MALICIOUS = ("car-5", "car-6")
CARS = (*HONEST, *MALICIOUS)
PARTIES = ("pki", "server", *CARS)
PATIENCE = 400
PROJECT = os.environ.get("COMPOSE_PROJECT_NAME", "defend-test")

_READ_MODEL = """
from pathlib import Path
from pki.certificates import Role
from pki.messages import Signed
from pki.trust import Trust
from defend_wire.statements import Plan
signed = Signed.model_validate_json(Path("credentials/model.signature.json").read_bytes())
print(Trust.load(Path("credentials/root.pem")).open(signed, Plan, Role.SERVER)[0].model_dump_json())
"""


def run(*command, stdin=None, env=None):
    """What a command that must succeed writes to its standard output."""
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def container(service):
    return f"{PROJECT}-{service}-1"


class Stack:
    def __init__(self, rounds):
        self.rounds, self._started = rounds, time.monotonic()

    def say(self, text):
        print(f"\n{time.monotonic() - self._started:5.0f} s  {text}", end=" ", flush=True)

    def compose(self, *arguments):
        command = "docker", "compose", "-p", PROJECT, "-f", ROOT / "docker/compose.yaml"
        return run(*command, *arguments, env=os.environ | {"DEFEND_ROUNDS": str(self.rounds)})

    def execute(self, service, *command, stdin=""):
        return run("docker", "exec", "-i", container(service), *command, stdin=stdin)

    def succeeds(self, service, *command):
        command = "docker", "exec", container(service), *command
        return subprocess.run(command, capture_output=True).returncode == 0

    def inspect(self, service):
        return json.loads(run("docker", "inspect", container(service)))[0]

    def address(self, service, network):
        networks = self.inspect(service)["NetworkSettings"]["Networks"]
        return networks[f"{PROJECT}_{network}"]["IPAddress"]

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, (
                f"waited {PATIENCE} s for {what}\n{self.compose('logs', '--tail', '12', *PARTIES)}"
            )
            time.sleep(2)
        return result

    def log(self, kind):
        """The audit log's entries of one kind; none while the server is down."""
        command = "docker", "exec", container("server"), "cat", "run/audit.jsonl"
        lines = subprocess.run(command, capture_output=True).stdout.split(b"\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["kind"] == kind]

    def round(self):
        return len(self.log("round"))

    def vehicles(self):
        """Each vehicle's state at the PKI, and its link tag."""
        campaign = self.until(lambda: self.log("campaign"), "the campaign")[0]["plan"]["campaign"]
        table = self.execute("pki", "defend", "pki", "list", "pki", "--campaign", campaign)
        rows = [line.split() for line in table.splitlines() if line.startswith("car-")]
        return {row[0]: (row[1], row[-1]) for row in rows}

    @cached_property
    def tags(self):
        return {name: tag for name, (_, tag) in self.vehicles().items()}

    def query(self, expression):
        """The values that Prometheus has for an expression."""
        command = "promtool", "query", "instant", "-o", "json", "http://prometheus:9090"
        series = json.loads(self.execute("prometheus", *command, expression))
        return [float(each["value"][1]) for each in series]

    def await_updates(self, cars=HONEST):
        """Wait until each car's update has arrived in a round that begins after this call."""
        tags = {self.tags[car] for car in cars}
        first = self.until(lambda: self.log("campaign") and self.round() + 2, "the server")

        def arrived():
            verdicts = [v for v in self.log("verdict") if v["round"] >= first and v["statement"]]
            return tags <= {verdict["tag"] for verdict in verdicts}

        assert first < self.rounds, "the run is too short for its faults"
        self.until(arrived, f"updates of {', '.join(cars)} from round {first} on")

    def await_end(self):
        while (done := self.round()) < self.rounds:
            self.until(lambda done=done: self.round() > done, f"round {done + 1}")
        for car in HONEST:
            has_model = "test", "-e", "credentials/model.signature.json"
            self.until(lambda car=car, test=has_model: self.succeeds(car, *test), f"{car}'s model")
        self.say(f"finished {self.rounds} rounds")

    def check_attackers_alone_are_revoked(self):
        states = {name: state for name, (state, _) in self.vehicles().items()}
        assert states == dict.fromkeys(HONEST, "enrolled") | dict.fromkeys(MALICIOUS, "revoked")

    def check_no_honest_strike(self):
        honest = {self.tags[car] for car in HONEST}
        verdicts = [verdict for verdict in self.log("verdict") if verdict["tag"] in honest]
        assert verdicts
        assert [v for v in verdicts if v["status"] in ("struck", "excluded", "invalid")] == []

    def check_honest_cars_hold_the_signed_model(self):
        released = self.execute("server", "sha256sum", "run/release.safetensors").split()[0]
        for car in HONEST:
            assert released in self.execute(car, "sha256sum", "credentials/model.safetensors")
            assert released in self.execute(car, "python", "-c", _READ_MODEL)

    def check_the_audit_passes(self):
        self.until(lambda: self.query("defend_pending_heads") == [0], "the heads to be lodged")
        self.execute("pki", "defend", "pki", "heads", "pki", "--out", "/tmp/heads.json")
        heads = self.execute("pki", "cat", "/tmp/heads.json")
        audit = "defend audit run --root credentials/root.pem --head /tmp/heads.json"
        self.say(self.execute("server", "sh", "-c", f"cat >/tmp/heads.json; {audit}", stdin=heads))

    def check_outcome(self):
        self.check_attackers_alone_are_revoked()
        self.check_no_honest_strike()
        self.check_honest_cars_hold_the_signed_model()
        self.check_the_audit_passes()
