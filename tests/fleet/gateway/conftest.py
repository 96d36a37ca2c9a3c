"""One server for each module, whose rounds the tests pace."""

import threading
from contextlib import suppress

import pytest

from pki import keys
from pki.certificates import Credential, Role, Subject, subject_of
from pki.errors import Refused


class Paced:
    """Two honest vehicles always hold a message, so a round ends only when a test says so."""

    rate = 40

    def __init__(self, fleet):
        self.fleet, self.guests = fleet, []
        self._pacers = [fleet.scripted() for _ in range(2)]
        first = [fleet.scripted() for _ in range(3)]  # a full cohort starts at once
        self._held = [pacer.receive() for pacer in self._pacers]
        for vehicle in first:
            vehicle.call("DeactivateNode")

    def keep_alive(self, stop):
        """Send the pacers' heartbeats, or a test that is slow would find them offline."""
        while not stop.wait(15):
            for pacer in self._pacers:
                with suppress(Refused):
                    pacer.call("SendNodeHeartbeat")

    def advance(self):
        """End the round, and return its verdicts."""
        for pacer, message in zip(self._pacers, self._held, strict=True):
            number = self.fleet.reply(pacer, message)
        self._held = [pacer.receive() for pacer in self._pacers]
        verdicts = self.fleet.record(number)["verdicts"]
        assert [verdicts[pacer.tag]["status"] for pacer in self._pacers] == 2 * ["accepted"]
        return verdicts

    def idle(self):
        """A new vehicle that is online, and not in this round."""
        self.guests.append(self.fleet.scripted())
        return self.guests[-1]

    def asked(self, count=1):
        """New vehicles, each with its message of a new round."""
        vehicles = [self.idle() for _ in range(count)]
        self.advance()
        return [each for vehicle in vehicles for each in (vehicle, vehicle.receive())]

    def pseudonym_for(self, vehicle, start, end, campaign=None):
        """A true pseudonym that the PKI would not have given out."""
        key, subject = keys.new_key(), subject_of(vehicle.pseudonym().certificate)
        subject = Subject(Role.PSEUDONYM, subject.name, campaign or subject.campaign)
        issuer = self.fleet.pki.pca.credential
        return Credential(key, issuer.issue(subject, key.public_key(), start, end))


@pytest.fixture(scope="module")
def shared(new_fleet):
    with new_fleet() as fleet:
        fleet.start_pki()
        fleet.start_server(per_round=5, rate=Paced.rate, codec="float32")
        paced, stop = Paced(fleet), threading.Event()
        threading.Thread(target=paced.keep_alive, args=[stop], daemon=True).start()
        yield paced
        stop.set()


@pytest.fixture
def paced(shared):
    yield shared
    while shared.guests:
        with suppress(Refused):
            shared.guests.pop().call("DeactivateNode")
    shared.advance()  # whatever the test did, training goes on


@pytest.fixture
def fleet(paced):
    return paced.fleet
