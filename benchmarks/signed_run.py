"""A long run with real signatures and a real log, made in one process, for timing the audit."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from secrets import token_hex
from time import time

from flwr.app import Context, Message

from client.app import make_client_app
from client.worker import sign_update
from defend_common.processes import LOOPBACK, free_address
from pki.address import split_address
from pki.certificates import subject_of
from pki.client import PkiClient
from pki.folder import Pki, PkiSettings
from pki.heads import write_heads
from pki.messages import Head
from pki.service import serve
from pki.trust import sign
from pki.wallet import Wallet, enrol
from server.app import train
from server.audit_log import LogReader
from server.channel import VehicleChannel
from server.deployed_job import deploy
from server.job import Job
from server.release_gate import ReleaseGate
from server.releases import Releases
from testbed.local_grid import LocalGrid
from testbed.scenario import Scenario
from testbed.settings import FleetSettings


def write_signed_run(folder: Path, settings: FleetSettings) -> None:
    """Fill `folder` with `run`, `pki` and `heads.json`."""
    scenario, campaign, wallets = Scenario(settings), token_hex(16), []
    port = split_address(address := free_address())[1]
    with ExitStack() as stack:
        plan = PkiSettings(hosts=(LOOPBACK,), port=port, lifetime=86_400)
        pki = stack.enter_context(Pki.create(folder / "pki", plan))
        stack.callback(serve(pki, address, 10**6).stop, 0)
        server = pki.certify_server("server", [LOOPBACK], folder / "server", days=1).credential()
        client = stack.enter_context(PkiClient(address, pki.trust))
        client.open_campaign(server, campaign)
        for name in map(scenario.name, range(settings.clients)):
            enrol(holder := pki.invite(name, folder / name))
            wallets.append(Wallet(holder, client.campaign("server")))
            wallets[-1].refill(time())

    def vehicle(message: Message, context: Context) -> Message:
        index = int(context.node_config["partition-id"])
        signed = partial(sign_update, wallets[index])
        return make_client_app(lambda _: scenario.participant(index), signed)(message, context)

    data, learner = scenario.data, scenario.learner
    run = folder / "run", False, settings, data.classes, None, learner, data.validation
    job = Job(*run, VehicleChannel(settings, data.classes), settings.defense)
    deploy(job, pki.trust, campaign, settings.per_round, None)
    job.parts.append(ReleaseGate(job, lambda _: data.test, "test", Releases(folder / "releases")))
    tags = [subject_of(wallet.pseudonym(time()).certificate).name for wallet in wallets]
    with ThreadPoolExecutor(1) as pool:
        train(LocalGrid(vehicle, tags, pool), job)
    log = LogReader(job.out)
    heads = [
        sign(server, Head(campaign=campaign, entries=log.chain.entries, sha256=log.chain.sha256))
        for entry in log.news()
        if entry["kind"] != "verdict"
    ]
    write_heads(folder / "heads.json", heads)
