import secrets
import time
from contextlib import contextmanager

import pytest

from defend_common.processes import free_address
from pki import keys
from pki.address import split_address
from pki.client import PkiClient
from pki.crl import Crl
from pki.errors import Refused
from pki.folder import Pki, PkiSettings
from pki.service import serve
from pki.wallet import enrol

LIFETIME = 86_400


class Served:
    """A PKI on a real TLS port, with a server that has opened a campaign."""

    def __init__(self, folder):
        self.folder, self.address = folder, free_address()
        port = split_address(self.address)[1]
        settings = PkiSettings(hosts=["127.0.0.1"], port=port, lifetime=LIFETIME)
        self.pki = Pki.create(folder / "pki", settings)
        self.trust = self.pki.trust
        self.start()
        self.server = self.new_server("server")
        self.campaign = self.new_campaign()
        self.slot = int(time.time() // LIFETIME) + 1  # which no test can outlast

    def start(self, **options):
        self._server = serve(self.pki, self.address, **options)
        self.client = PkiClient(self.address, self.trust)

    def stop(self):
        self._server.stop(0).wait()
        self.pki.__exit__()

    def restart(self, folder=None, **options):
        self.stop()
        self.pki = Pki(folder or self.pki.folder)
        self.start(**options)

    def new_server(self, name):
        return self.pki.certify_server(name, ["127.0.0.1"], self.folder / name, 1).credential()

    def new_campaign(self):
        self.client.open_campaign(self.server, campaign := secrets.token_hex(16))
        return campaign

    def vehicle(self, name):
        enrol(holder := self.pki.invite(name, self.folder / name))
        return holder.credential()

    def ticket(self, vehicle, later=0, campaign=None, nonce=None):
        nonce = nonce or secrets.token_hex(16)
        return self.client.ticket(vehicle, campaign or self.campaign, self.slot + later, nonce)

    def pseudonym(self, vehicle, later=0, campaign=None):
        chain = self.client.pseudonym(self.ticket(vehicle, later, campaign), keys.new_key()).chain
        return self.trust.identify(chain, "pseudonym")

    def crl(self, have=0):
        pem = self.client.crl(self.server, self.campaign, have).pem
        return Crl.parse(pem, self.trust, self.campaign)


@pytest.fixture
def served(tmp_path):
    served = Served(tmp_path)
    yield served
    served.stop()


@pytest.fixture
def refused():
    @contextmanager
    def refused(reason, match=None):
        with pytest.raises(Refused, match=match) as caught:
            yield
        assert caught.value.reason == reason, caught.value

    return refused
