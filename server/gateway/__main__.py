"""The gateway's process."""

import asyncio
import logging
import math
import resource
import sys
import time
from contextlib import suppress

import grpc
from prometheus_client import disable_created_metrics, start_http_server

from defend_common.errors import InputError
from defend_common.processes import as_child, first, run_until_stopped
from defend_common.retry import Retry
from defend_wire.fleet_api import MAX_MESSAGE_BYTES
from pki import tls
from pki.address import split_address
from pki.certificates import Role
from pki.errors import Refused
from pki.holder import Holder
from server import gateway_client
from server.deployment import GatewaySettings
from server.gateway.admission import Admission
from server.gateway.campaign import Campaign
from server.gateway.liaison import Liaison
from server.gateway.metrics import Metrics
from server.gateway.nodes import Nodes
from server.gateway.service import Service
from server.gateway.superlink import SuperLink
from server.gateway.transfer import closing_time
from server.gateway.turns import Turns
from server.gateway.versions import Versions
from server.releases import Releases

log = logging.getLogger("defend")
_TICK = 0.05
_OPTIONS = [
    *tls.SERVER_OPTIONS,
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_concurrent_streams", 8),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Every vehicle comes back at once when pseudonyms rotate.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]


class Gateway:
    """Puts the parts together, and keeps them in step with the run folder."""

    def __init__(self, settings: GatewaySettings, rounds: int, superlink: str) -> None:
        self._settings, self._metrics = settings, Metrics()
        self._holder = Holder.open(settings.credentials, Role.SERVER, settings.pki)
        trust, releases = self._holder.trust, Releases(settings.release_folder)
        self._campaign = Campaign(settings.out, rounds, trust, self._metrics, releases)
        link = SuperLink(superlink)
        self._nodes, self._turns = Nodes(link), Turns(link, self._metrics)
        self._versions = Versions(settings.out)
        self._out: set[str] = set()
        self._metrics.planned.set(rounds)

    async def run(self, app_socket: str) -> None:
        """Serve until the final model has been on offer for as long as the settings say."""
        settings, holder, campaign = self._settings, self._holder, self._campaign
        self._serve_metrics()
        while not campaign.is_open:
            await asyncio.sleep(_TICK)
            campaign.read_log()
        starting = Retry(lambda error: isinstance(error, Refused), longest_pause=0.2)
        await starting.call_async(self._nodes.load)
        admission = Admission(holder.trust, campaign, self._versions, settings.rate)
        service = Service(holder, campaign, admission, self._nodes, self._turns, self._metrics)
        public = grpc.aio.server(handlers=[service], options=_OPTIONS)
        tls.listen(public, settings.listen, holder.credential, holder.trust)
        private = grpc.aio.server(handlers=[self._app_service()])
        private.add_insecure_port(f"unix:{app_socket}")
        await asyncio.gather(public.start(), private.start())
        log.info("Gateway on %s, metrics on http://%s/metrics", settings.listen, settings.metrics)
        liaison = Liaison(holder, campaign, self._metrics)
        try:
            await first(self._follow(service), liaison.run())
        finally:
            await asyncio.gather(public.stop(0.2), private.stop(0))
            await liaison.finish()

    def _serve_metrics(self) -> None:
        metrics, address = self._metrics, self._settings.metrics
        metrics.certificate_expiry.set_function(
            lambda: self._holder.credential().certificate.not_valid_after_utc.timestamp()
        )
        disable_created_metrics()
        host, port = split_address(address)
        try:
            start_http_server(port, host, metrics.registry)
        except OSError as error:
            raise InputError(f"cannot serve metrics on {address}: {error.strerror}") from error

    def _app_service(self) -> grpc.GenericRpcHandler:
        async def expect(request: bytes, _context: object) -> bytes:
            self._turns.expect(gateway_client.Expectation.model_validate_json(request))
            return b""

        async def await_reply(request: bytes, _context: object) -> bytes:
            return (await self._turns.await_reply(request.decode())).model_dump_json().encode()

        unary = grpc.unary_unary_rpc_method_handler
        methods = {"Expect": unary(expect), "Await": unary(await_reply)}
        return grpc.method_handlers_generic_handler(gateway_client.SERVICE, methods)

    async def _follow(self, service: Service) -> None:
        campaign, metrics, linger = self._campaign, self._metrics, self._settings.linger
        finished_at = math.inf
        while time.monotonic() < closing_time(finished_at, linger, service.last_download):
            campaign.read_log()
            unreported, revoked = campaign.unreported(), campaign.revoked()
            await self._cut_off(revoked | unreported.keys())
            campaign.release()
            if campaign.plan.finished and finished_at == math.inf:
                finished_at = time.monotonic()
                metrics.finished.set(1)
                self._turns.wake()
                log.info("Finished. Vehicles can now fetch the final model")
            self._versions.save()
            self._turns.end_absent(online := self._nodes.online())
            metrics.online.set(len(online))
            metrics.revoked.set(len(revoked))
            metrics.pending_reports.set(len(unreported))
            metrics.pending_heads.set(len(campaign.heads))
            metrics.crl_expiry.set(campaign.crl.expires if campaign.crl else 0)
            await asyncio.sleep(_TICK)

    async def _cut_off(self, tags: set[str]) -> None:
        """End the held pulls of vehicles that are out, and unregister their nodes."""
        for node in self._nodes.of(tags - self._out):
            self._turns.end(node.id, "it was revoked")
        with suppress(Refused):  # the SuperLink does not answer, so it is tried again
            for tag in tags - self._out:
                await self._nodes.retire(tag)
            self._out = tags


if __name__ == "__main__":
    with as_child():
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError):  # the usual limit of 1,024 files would be that of the fleet
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        text, rounds, superlink, socket = sys.argv[1:]
        gateway = Gateway(GatewaySettings.model_validate_json(text), int(rounds), superlink)
        sys.exit(0 if run_until_stopped(gateway.run(socket)) else 1)
