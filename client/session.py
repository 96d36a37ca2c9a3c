"""A vehicle's part in one campaign, for as long as the gateway admits it."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from client.assignment import Assignment, Check
from client.download import download
from client.installed import Installed
from client.link import Link
from client.news import await_new_plan, fetch_news
from client.node import run_node
from client.own_images import OwnImages
from client.settings import AgentSettings
from client.state import Declined, StateFile
from defend_common import processes
from defend_common.processes import first, keep
from defend_wire.statements import Plan
from pki.certificates import subject_of
from pki.messages import Signed
from pki.wallet import Wallet

log = logging.getLogger("defend")


@dataclass
class Session:
    """Takes each release, and trains while the campaign lasts and there are images."""

    settings: AgentSettings
    worker: Sequence[str]
    images: OwnImages | None
    """None if the worker brings images of its own."""
    installed: Installed
    state: StateFile
    link: Link
    wallet: Wallet

    async def run(self, plan: Plan, signed: Signed) -> None:
        """Follow the plan and each later one. Returns only if the vehicle does not stay."""
        tag = subject_of(self.wallet.pseudonym(time.time()).certificate).name
        if self.state.update(campaign=plan.campaign, tag=tag):
            self.state.update(round=0, rounds=0, held="")
        self.state.update(trouble="", exclusion="")
        if not plan.finished:
            log.info("Joined campaign %s as %s", plan.campaign, tag)
        while True:
            await self._take_offer(plan, signed)
            new_plan = partial(await_new_plan, self.link, self.state, signed)
            if not plan.finished:
                await first(new_plan(), self._train(plan))
            else:
                await self._finish(plan)
                if not self.settings.stay:
                    return
                await new_plan()
            plan, signed = await self.link.plan()

    async def _finish(self, plan: Plan) -> None:
        await fetch_news(self.link, self.state)
        if self.state.update(activity="finished"):
            has_model = self.installed.model.exists()
            log.info(
                "Training has finished. %s%s",
                f"The model is {self.installed.model}" if has_model else "No model is released",
                ". Waiting for the next campaign" if self.settings.stay else "",
            )

    async def _take_offer(self, plan: Plan, signed: Signed) -> None:
        release = plan.offer.release
        if self.state.update(held=plan.offer.held) and plan.offer.held:
            log.warning("The server holds back this campaign's model: %s", plan.offer.held)
        self.installed.repair()
        if not release or not self.installed.wants(release):
            return
        objection = await self.installed.take(
            release,
            signed.model_dump_json(indent=2).encode() + b"\n",
            partial(download, self.link, plan, release.model),
            partial(self._check, plan),
        )
        name = release.model.sha256[:12]
        if objection:
            log.warning("Kept the current model, and declined %s: %s", name, objection)
        else:
            log.info("Now using the signed model %s (released by: %s)", name, release.how)
        self.state.update(
            declined=Declined(release=release, reason=objection) if objection else None
        )

    async def _check(self, plan: Plan, check: Check) -> str:
        data, answer = self.images.path if self.images else None, self.wallet.folder / "objection"
        text = check.model_copy(update={"data": data, "task": plan.task}).model_dump_json()
        command = processes.module_command("client.model_check", text, answer)
        await keep("the check of the new model", lambda: processes.status_of(command))
        return answer.read_text("utf-8")

    async def _train(self, plan: Plan) -> None:
        """Keep a node online while there are images, so that no round has an empty place."""
        if not self.images:
            return await self._keep_node(plan)
        while True:
            if await self.images.survey(plan, self.state):
                await first(self._keep_node(plan), self.images.await_change(plan, self.state))
            else:
                self.state.update(activity="no images")
                log.info("No labelled images of the campaign's classes: only fetching models")
                await self.images.await_change(plan, self.state)

    async def _keep_node(self, plan: Plan) -> None:
        self.state.update(activity="training")
        credentials, port = self.settings.credentials.resolve(), self.settings.supernode_port
        backbone = credentials / "backbone.safetensors" if plan.backbone else None

        async def run() -> int:
            if plan.backbone and backbone:
                await download(self.link, plan, plan.backbone, backbone)
            assignment = Assignment(
                credentials=credentials,
                campaign=self.wallet.campaign,
                plan=plan,
                backbone=backbone,
                supernode=f"{processes.LOOPBACK}:{port}" if port else "",
            )
            return await run_node(
                self.link, self.wallet.folder, assignment, self.worker, self.settings.agent_port
            )

        try:
            await keep("the Flower node", run)
        except processes.Explained:
            if not self.settings.stay:
                raise
            # An exit would cost the vehicle every later release, and no one would restart it.
            self.state.update(activity="cannot train")
            log.error("Cannot train in this campaign, for the reason above: only fetching models")
            await asyncio.Future()
