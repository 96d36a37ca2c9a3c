"""The part of a run that real vehicles add: signed updates, the audit log, the PKI's decisions."""

import logging
import time
from collections.abc import Callable
from typing import Any

from defend_common.errors import Unavailable
from defend_strategy.interface import Decision
from defend_strategy.loop.strategy import Defend
from defend_strategy.weights import Weights
from defend_wire.statements import File, Plan
from pki.crl import Crl, Standing
from pki.trust import Trust
from road_task.learner import weights_sha256
from server.audit_log import LogWriter
from server.channel import shared_training
from server.checkpoint import Checkpoint
from server.events import log_standing, logged_standings, news_in
from server.job import Job, Part
from server.signed_channel import SignedChannel
from server.store import CRL, RunFolder, RunStore

GATHER_SECONDS = 30
"""After a start, how long a round that could begin waits for a full cohort."""
_REPORT_SECONDS = 120
_TELL_SECONDS = 5
log = logging.getLogger("defend")


class Fleet(Part):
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
        self._crl, self._gathered, self._retired = "", False, frozenset[str]()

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
        self._standings, done = logged_standings(store), store.finished_rounds()
        for event in store.events():  # those after the last round are not in the checkpoint
            if event.kind == "reinstatement" and event.round == done and event.tag:
                self._reinstate(event.tag)
        log.info("Campaign %s: %d of %d rounds done", self.campaign, done, self.settings.rounds)

    def measure(self, decision: Decision, finished: Weights) -> dict[str, Any]:
        blacklist, asked = self._strategy.blacklist, self.channel.asked
        fleet = {
            "sent": asked.time,
            "sent_sha256": asked.model_sha256,
            "source_sha256": self.channel.source_sha256,
            "model_sha256": weights_sha256(decision.model),
            "finished_sha256": weights_sha256(finished),
            "statements": self.channel.statements,
            "standings": self._news,
            "retired": [tag for tag, _ in self._news if tag in self._retired],
            "excluded": sorted(blacklist - self._blacklist),
        }
        reinstated = [tag for tag, standing in self._news if not standing.revoked]
        self._news, self._blacklist = [], blacklist
        return {"fleet": fleet, "reinstated": reinstated}

    def committed(self, store: RunStore, record: dict[str, Any]) -> None:
        self._log.add_round(store.round(record["round"]))

    def outcome(self, store: RunStore, strategy: Defend, last: Checkpoint) -> dict[str, Any]:
        self._await_revocations()
        for tag, standing in self._news:
            log_standing(store, tag, standing, tag in self._retired)
        return {
            "validation": store.round(last.round)["validation"],
            "campaign": self.campaign,
            "revoked": len(self._revoked() - self._retired),
        }

    def _await_revocations(self) -> None:
        """Wait until the RA has decided on each exclusion."""
        deadline = time.monotonic() + _REPORT_SECONDS
        self._follow_crl()
        while self._strategy.blacklist - self._revoked() and time.monotonic() < deadline:
            time.sleep(0.1)
            self._follow_crl()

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
                    raise Unavailable(f"too few vehicles after {self.settings.wait:g} s: {state}")
            elif (
                self._gathered
                or eligible + len(out) >= self._cohort
                or now - short_at > GATHER_SECONDS
            ):
                self._gathered = True
                return {tag: roster[tag] for tag in roster.keys() - self._revoked()}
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
        crl = Crl.parse(text, self._trust, self.campaign)
        self._crl, self._retired = text, crl.retired
        for tag, standing in news_in(crl, self._standings):
            self._standings[tag] = standing
            self._news.append((tag, standing))
            verb = "retired" if tag in crl.retired else "revoked"
            log.info("The PKI has %s %s", verb if standing.revoked else "reinstated", tag)
            if not standing.revoked:
                self._reinstate(tag)

    def _reinstate(self, tag: str) -> None:
        self._strategy.defence.reinstate(tag)
        self._blacklist -= {tag}
