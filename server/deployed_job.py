"""A run on real vehicles: signed updates, the audit log, and the PKI's decisions."""

import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from defend_strategy.interface import Decision
from defend_strategy.loop.strategy import Defend
from defend_strategy.weights import Weights
from defend_wire.statements import File, Plan
from pki.certificates import Role
from pki.crl import Crl, Standing
from pki.holder import Holder
from pki.trust import Trust
from road_task.data import rscd
from road_task.data.load import load_labelled
from road_task.learner import make_learner, weights_sha256
from server.audit import campaign_of
from server.audit_log import LogWriter
from server.channel import VehicleChannel, shared_training
from server.checkpoint import Checkpoint
from server.deployment import DeployedRunSettings, ServerSettings
from server.job import Job, Part
from server.signed_channel import SignedChannel
from server.store import CRL, RELEASE, RunFolder, RunStore, as_begun

GATHER_SECONDS = 30
"""After a start, how long a round that could begin waits for a full cohort."""
_REPORT_SECONDS = 120
_TELL_SECONDS = 5
log = logging.getLogger("defend")


def campaign_in(out: Path) -> str:
    """The campaign of the run in `out`, or a new one."""
    return campaign_of(RunFolder(out)) if (out / "run.json").exists() else secrets.token_hex(16)


def deploy(job: Job, trust: Trust, campaign: str, cohort: int, quorum: int | None) -> None:
    """Put a job on real vehicles. A round needs `quorum` of them, and is full with `cohort`."""
    deployment = Deployment(job, trust, campaign, cohort, quorum)
    job.channel = deployment.channel
    job.parts.append(deployment)


class Deployment(Part):
    """Keeps all that it adds in the rounds' records, so that the checkpoint commits it too."""

    def __init__(
        self, job: Job, trust: Trust, campaign: str, cohort: int, quorum: int | None
    ) -> None:
        self._job, self.settings, self.out = job, job.settings, job.out
        self._trust, self.campaign = trust, campaign
        self._cohort, self._quorum = cohort, quorum or max(2, cohort // 2)
        self.channel = SignedChannel(job.settings, job.classes, trust, campaign, self._gather)
        self._standings: dict[str, Standing] = {}
        self._news: list[tuple[str, Standing]] = []
        self._crl, self._gathered = "", False

    def description(self) -> dict[str, Any]:
        if (self.out / "run.json").exists():
            return {"plan": RunFolder(self.out).run["plan"]}
        backbone = self._job.learner.backbone
        plan = Plan(
            campaign=self.campaign,
            classes=self._job.classes,
            task=getattr(self.settings, "task", None),
            training=shared_training(self.settings),
            backbone=File.of(backbone) if backbone else None,
        )
        return {"plan": plan.model_dump(mode="json")}

    def started(self, store: RunStore, strategy: Defend) -> None:
        self._strategy, self._blacklist, self._log = strategy, strategy.blacklist, LogWriter(store)
        for record in store.rounds():
            self._standings |= {tag: Standing(*s) for tag, s in record["fleet"]["standings"]}
        done = store.finished_rounds()
        log.info("Campaign %s: %d of %d rounds done", self.campaign, done, self.settings.rounds)

    def measure(self, decision: Decision, finished: Weights) -> dict[str, Any]:
        blacklist, asked = self._strategy.blacklist, self.channel.asked
        fleet = {
            "sent": asked.time,
            "sent_sha256": asked.model_sha256,
            "model_sha256": weights_sha256(decision.model),
            "finished_sha256": weights_sha256(finished),
            "statements": self.channel.statements,
            "standings": self._news,
            "excluded": sorted(blacklist - self._blacklist),
        }
        reinstated = [tag for tag, standing in self._news if not standing.revoked]
        self._news, self._blacklist = [], blacklist
        return {"fleet": fleet, "reinstated": reinstated}

    def committed(self, store: RunStore, record: dict[str, Any]) -> None:
        self._log.add_round(store.round(record["round"]))
        for tag in record["fleet"]["excluded"]:
            log.warning("Excluded %s in round %d", tag, record["round"])

    def outcome(self, store: RunStore, strategy: Defend, last: Checkpoint) -> dict[str, Any]:
        if not (store.summary() and (store.path / RELEASE).exists()):
            from road_task.export import export  # head training needs torch for nothing else

            frozen = load_file(store.backbone) if store.backbone else {}
            export(self.settings, self._job.classes, last.finished, frozen, store.path / RELEASE)
        return {
            "validation": store.round(last.round)["validation"],
            "campaign": self.campaign,
            "revoked": self._count_revoked(),
        }

    def _count_revoked(self) -> int:
        """The vehicles on the CRL, once the RA has decided on each exclusion."""
        deadline = time.monotonic() + _REPORT_SECONDS
        self._follow_crl()
        while self._strategy.blacklist - self._revoked() and time.monotonic() < deadline:
            time.sleep(0.1)
            self._follow_crl()
        return len(self._revoked())

    def _revoked(self) -> set[str]:
        return {tag for tag, standing in self._standings.items() if standing.revoked}

    def _gather(self, online: Callable[[], dict[str, int]]) -> dict[str, int]:
        """Wait for enough vehicles: a few that are always on must not have rounds to themselves."""
        started = short_at = time.monotonic()
        told_at, told = started - _TELL_SECONDS + 1, ""
        while True:
            self._follow_crl()
            roster, now = online(), time.monotonic()
            out = self._strategy.blacklist | self._revoked()
            eligible, needed = len(roster.keys() - out), max(2, self._quorum - len(out))
            if eligible < needed:
                short_at, state = (
                    now,
                    f"{eligible} online, and a round needs {needed} (min-vehicles)",
                )
                if now - started > self.settings.wait:
                    raise TimeoutError(f"too few vehicles after {self.settings.wait:g} s: {state}")
            elif (
                self._gathered
                or eligible + len(out) >= self._cohort
                or now - short_at > GATHER_SECONDS
            ):
                self._gathered = True
                return roster
            else:
                state = f"{eligible} online, which will do if no more come in {GATHER_SECONDS} s"
            if state != told and now - told_at > _TELL_SECONDS:
                told_at, told = now, state
                log.info("Waiting for vehicles: %s", state)
            time.sleep(0.25)

    def _follow_crl(self) -> None:
        """Take note of the RA's decisions. A reinstated vehicle starts afresh."""
        path = self.out / CRL
        if not path.exists() or (text := path.read_text()) == self._crl:
            return
        self._crl = text
        for tag, standing in Crl.parse(text, self._trust, self.campaign).standings.items():
            if standing.number > self._standings.get(tag, Standing(False, 0)).number:
                self._standings[tag] = standing
                self._news.append((tag, standing))
                log.info("The PKI has %s %s", "revoked" if standing.revoked else "reinstated", tag)
                if not standing.revoked:
                    self._strategy.defence.reinstate(tag)
                    self._blacklist -= {tag}


def deployed_job(settings: ServerSettings) -> Job:
    """The job of `defend server`."""
    run = DeployedRunSettings(**settings.model_dump(include=set(DeployedRunSettings.model_fields)))
    run = as_begun(run, settings.out)
    images = load_labelled(settings.validation, run.side, run.classes or None, run.task)
    if images.skipped:
        log.warning(
            "Skipped %d unreadable files, such as %r", len(images.skipped), images.skipped[0]
        )
    if len(images.classes) < 2:
        raise ValueError(f"{settings.validation} must hold images of at least two classes")
    order = rscd.TASKS[run.task].classes if run.task else None
    hazard = tuple(map(order.index, images.classes)) if order else None
    learner = make_learner(run, len(images.classes))
    validation = learner.prepare(images.samples)
    channel = VehicleChannel(run, images.classes)
    job = Job(
        settings.out, True, run, images.classes, hazard, learner, validation, channel, run.defense
    )
    trust = Holder.open(settings.credentials, Role.SERVER).trust
    deploy(job, trust, campaign_in(settings.out), run.per_round, run.min_vehicles)
    return job
