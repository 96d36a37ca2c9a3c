"""A vehicle sends nothing to the holder of a revoked server certificate."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from client import link
from client.link import Link
from defend_common.processes import free_address
from defend_wire import fleet_api
from pki import service, tls
from pki.client import PkiClient
from pki.holder import Holder
from pki.wallet import Wallet, enrol


class Gateway:
    """Answers `Plan` with a count, and shows each connection the next of `credentials`."""

    def __init__(self, fleet, credential):
        self.address, self.calls, self.credentials = free_address(), 0, itertools.repeat(credential)
        self.headers = tuple(fleet_api.VERSIONS.items())
        methods = {"Plan": grpc.unary_unary_rpc_method_handler(self._answer)}
        handler = grpc.method_handlers_generic_handler("defend.Gateway", methods)
        self.server = grpc.server(ThreadPoolExecutor(1), [handler])
        tls.listen(self.server, self.address, lambda: next(self.credentials), fleet.pki.trust)
        self.server.start()

    def _answer(self, _request, context):
        self.calls += 1
        context.set_trailing_metadata(self.headers)
        return b"%d" % self.calls


@pytest.fixture
def fleet(new_fleet, monkeypatch):
    """Only its PKI runs, in this process. A link gives up at its first failure."""
    monkeypatch.setattr(link, "_QUIET_SECONDS", 0)
    with new_fleet() as fleet:
        server = service.serve(fleet.pki, fleet.pki.settings.address)
        yield fleet
        server.stop(0)


@pytest.fixture
def stolen(fleet):
    return Holder(fleet.folder / "server", fleet.pki.trust, "").credential()


@pytest.fixture
def wallet(fleet, stolen):
    enrol(holder := fleet.holder())
    with PkiClient(holder.pki, holder.trust) as pki:
        pki.open_campaign(stolen, "a" * 32)
        wallet = Wallet(holder, pki.campaign("server"))
    wallet.refill(time.time())
    return wallet


@pytest.fixture
def gateway(fleet, stolen):
    gateway = Gateway(fleet, stolen)
    yield gateway
    gateway.server.stop(0)


@pytest.fixture
def call(fleet, wallet, gateway):
    with asyncio.Runner() as runner:
        connection = Link(gateway.address, fleet.pki.trust, wallet, wait=0)
        yield lambda: runner.run(connection.call(fleet_api.PLAN, b""))
        runner.run(connection.close())


def revoke_and_renew(fleet, wallet):
    fleet.pki.ra.revoke_server("server", "stolen", time.time())
    wallet.revoked_servers.refresh()
    return fleet.pki.certify_server("server", [], fleet.folder / "server", days=1).credential()


def test_a_revocation_ends_a_live_connection_and_a_new_certificate_is_taken(
    fleet, wallet, gateway, call, refused
):
    assert call() == b"1"
    renewed = revoke_and_renew(fleet, wallet)
    with refused("server_revoked"):
        call()
    gateway.credentials = itertools.repeat(renewed)
    assert call() == b"2"


def test_a_thief_cannot_let_the_true_server_answer_the_check(
    fleet, wallet, gateway, call, stolen, refused
):
    gateway.credentials = itertools.chain(
        [revoke_and_renew(fleet, wallet)], itertools.repeat(stolen)
    )
    with refused("unreachable"):  # in the handshake
        call()
    assert gateway.calls == 0


def test_a_server_from_before_protocol_versions_is_named_as_too_old(gateway, call):
    gateway.headers = ()
    with pytest.raises(ValueError, match="protocol 1: upgrade defend on the server"):
        call()
