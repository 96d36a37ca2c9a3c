"""Real fleets: every party is the process that its `defend` command starts."""

import itertools
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tomli_w
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from defend_common.processes import free_address
from pki.address import split_address
from pki.errors import Refused
from pki.folder import Pki, PkiSettings
from server.store import RunFolder, StoreError
from testbed.fleet.scripted import ScriptedVehicle, model_of
from testbed.fleet.slow_link import SlowLink

PATIENCE = 180

# Strikes the updates that a test marks with a huge bias, so that the test decides who is excluded.
MARKED = """
from defend_strategy.interface import Decision, Defence
from defend_strategy.weights import mean


class Marked(Defence):
    def decide(self, round_):
        bad = [bool(update["head.bias"][0] > 100) for update in round_.updates]
        good = [update for update, marked in zip(round_.updates, bad) if not marked]
        verdicts = {c: self.rate(c, marked, "marked") for c, marked in zip(round_.clients, bad)}
        return Decision(mean(good or [round_.model]), verdicts, [(0, 1)])
"""


def _until(condition):
    deadline, passing = time.monotonic() + PATIENCE, None
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (Refused, StoreError, OSError) as error:
            passing = error
        time.sleep(0.05)
    raise AssertionError(f"the condition was not met; last error: {passing!r}")


class Party:
    """A command that runs in the background."""

    def __init__(self, command, folder, name):
        self._log = folder / f"{name}.log"
        with self._log.open("wb") as log:
            self.process = psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)

    @property
    def output(self):
        return self._log.read_text()

    def says(self, text):
        _until(lambda: self.process.poll() is not None or text in self.output)
        assert text in self.output

    def status(self):
        return self.process.wait(PATIENCE)

    def child(self, word):
        """The running process below this one whose command has `word`."""

        def find():
            for child in self.process.children(recursive=True):
                with suppress(psutil.Error):
                    if any(part.endswith(word) for part in child.cmdline()[1:5]):
                        return child

        return _until(find)

    def kill(self):
        """SIGKILL it, and wait until all that it started has gone too."""
        if self.process.poll() is None:
            family = self.process.children(recursive=True)
            self.process.kill()
            self.process.wait()
            _until(lambda: not any(map(self.is_alive, family)))

    @staticmethod
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False


class Fleet:
    """A PKI, a server's credentials and config file, and whatever a test starts."""

    def __init__(self, folder, images, lifetime):
        self.folder, self.images, self.parties = folder, images, []
        self.gateway, self.metrics_address = free_address(), free_address()
        port = split_address(free_address())[1]
        settings = PkiSettings(hosts=["127.0.0.1"], port=port, lifetime=lifetime)
        self.pki = Pki.create(folder / "pki", settings)
        self.pki.certify_server("server", ["127.0.0.1"], folder / "server", days=1)
        (folder / "marked.py").write_text(MARKED)
        self._numbers, self.out = itertools.count(), folder / "run"

    def spawn(self, command, name="process"):
        self.parties.append(
            Party(list(map(str, command)), self.folder, f"{name}{next(self._numbers)}")
        )
        return self.parties[-1]

    def defend(self, *arguments):
        return self.spawn([sys.executable, "-P", "-m", "defend_cli", *arguments], arguments[0])

    def start_pki(self):
        self.authority = self.defend("pki", "serve", "pki", "--listen", self.pki.settings.address)
        self.authority.says("PKI on")

    def configure(self, **settings):
        config = {
            "credentials": "server",
            "validation": str(self.images),
            "out": str(self.out),
            "listen": self.gateway,
            "metrics": self.metrics_address,
            "model": "tiny_cnn",
            "train": "head",
            "defense": "marked.py",
            "rounds": 100_000,
            "min_vehicles": 2,
        }
        (self.folder / "server.toml").write_text(tomli_w.dumps(config | settings))
        return config | settings

    def start_server(self, **settings):
        self.configure(**settings)
        self.server = self.defend("server", "--config", "server.toml")
        self.server.says("Gateway on")
        _until(lambda: self.metric("defend_pki_up"))

    def holder(self, name=None):
        name = name or f"long-term-name-{next(self._numbers)}"
        return self.pki.invite(name, self.folder / name)

    def start_vehicle(self, holder, *options):
        where = ("--credentials", holder.folder, "--server", self.gateway, "--data", self.images)
        return self.defend("vehicle", *where, *options)

    def scripted(self, holder=None, activate=True):
        vehicle = ScriptedVehicle(holder or self.holder(), self.gateway)
        if activate:
            vehicle.activate()
        return vehicle

    def reply(self, vehicle, message=None, marked=False):
        """Answer properly, with a small change or with the mark."""
        message = message or vehicle.receive()
        model = model_of(message)
        bias = model["head.bias"] + np.float32(1000 if marked else 0.01)
        vehicle.answer(message, vehicle.signed(message, model | {"head.bias": bias}))
        return int(message.metadata.group_id)

    @property
    def run(self):
        return RunFolder(self.out)

    def record(self, number):
        """The record of a round, once it has finished."""
        _until(lambda: self.run.finished_rounds() >= number)
        return self.run.round(number)

    def tag(self, holder):
        return self.pki.ra.tags(self.run.run["plan"]["campaign"])[holder.folder.name]

    def metrics(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return next(s.value for s in self.metrics() if (s.name, s.labels) == (name, labels))


class Training:
    """Real vehicles train with two scripted ones, which hold each round open until `play`."""

    def __init__(self, fleet, links, **settings):
        """There is a real vehicle behind each of `links`."""
        self.fleet, self.links, size = fleet, links, len(links) + 2
        self.settings = {"per_round": size, "min_vehicles": size, **settings}
        self.holders = [fleet.holder() for _ in links]
        self.vehicles = [self.start_vehicle(index) for index in range(len(links))]
        self.is_over = False
        fleet.start_pki()
        self.start_campaign()

    def start_campaign(self):
        self.fleet.start_server(**self.settings)
        self.tags = [self.fleet.tag(holder) for holder in self.holders]
        self.scripted = [self.fleet.scripted(), self.fleet.scripted()]

    def start_vehicle(self, index):
        return self.fleet.start_vehicle(self.holders[index], "--server", self.links[index].address)

    def replace_scripted(self):
        """Swap the second scripted vehicle for a new one, which is in the next round."""
        messages, old = self.await_real_replies(), self.scripted[1]
        self.scripted[1] = self.fleet.scripted()
        old.call("DeactivateNode")
        self.fleet.record(self.fleet.reply(self.scripted[0], messages[0]))
        return self.scripted[1]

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

        return _until(rejoin_and_receive)

    def await_real_replies(self):
        """The scripted vehicles' messages, once the round waits for them alone."""
        messages = self.open_round()

        def the_rest_are_in():
            for vehicle in self.scripted:
                vehicle.call("SendNodeHeartbeat")
            return self.fleet.metric("defend_replies_awaited") == len(self.scripted)

        _until(the_rest_are_in)
        return messages

    def play(self, marked=None):
        """Play a round, in which `marked` earns a strike. Each real update must get into it."""
        for vehicle, message in zip(self.scripted, self.await_real_replies(), strict=True):
            number = self.fleet.reply(vehicle, message, vehicle is marked)
        record = self.fleet.record(number)
        assert {record["verdicts"][tag]["status"] for tag in self.tags} == {"accepted"}
        return record


@pytest.fixture(scope="module")
def _shared_training():
    """Holds a module's one `Training`, and what ends it."""
    with ExitStack() as stack:
        yield SimpleNamespace(stack=stack, training=None)


@pytest.fixture
def training(request, _shared_training, new_fleet):
    """A `Training` as the module's `TRAINING` says. Tests share it until one fails or ends it."""
    shared, failures = _shared_training, request.session.testsfailed
    if not shared.training:
        settings, enter = dict(request.module.TRAINING), shared.stack.enter_context
        fleet = enter(new_fleet(settings.pop("lifetime")))
        links = [enter(SlowLink(fleet.gateway)) for _ in range(settings.pop("vehicles"))]
        shared.training = Training(fleet, links, **settings)
    yield shared.training
    if shared.training.is_over or request.session.testsfailed > failures:
        shared.training = None
        shared.stack.close()


@pytest.fixture(scope="session")
def until():
    """Waits for a condition, through refusals and outages, and returns its value."""
    return _until


@pytest.fixture(scope="session")
def refused():
    @contextmanager
    def refused(*reasons):
        with pytest.raises(Refused) as caught:
            yield
        assert caught.value.reason in reasons, caught.value

    return refused


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Class folders of bright and dark noise."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for name, low in ("dry", 128), ("wet", 0):
        (folder / name).mkdir()
        for number in range(40):
            pixels = rng.integers(low, low + 128, (32, 32, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def new_fleet(tmp_path_factory, images):
    @contextmanager
    def new_fleet(lifetime=86_400):
        fleet = Fleet(tmp_path_factory.mktemp("fleet"), images, lifetime)
        try:
            yield fleet
        finally:
            for party in fleet.parties:
                party.kill()
                print(f"--- {party.process.args[3:5]}\n{party.output[-3000:]}")

    return new_fleet
