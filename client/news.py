"""Following a campaign's progress, and the server's verdicts on this vehicle."""

import asyncio
import hashlib
import logging
import random

from client.link import Link
from client.state import KEPT_VERDICTS, OwnVerdict, StateFile
from defend_wire import fleet_api
from defend_wire.statements import News, NewsQuery
from pki.messages import Signed

SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 20.0
log = logging.getLogger("defend")


async def fetch_news(link: Link, state: StateFile) -> News:
    """Ask for what has happened, and record it."""
    campaign, known = state.now.campaign, state.now.verdicts
    query = NewsQuery(since=max((v.round for v in known if v.campaign == campaign), default=0))
    silence = asyncio.get_running_loop().call_later(
        LONGEST_PAUSE, lambda: state.update(trouble="the server does not answer")
    )
    try:
        answer = await link.call(fleet_api.NEWS, query.model_dump_json().encode())
    finally:
        silence.cancel()
    news = News.model_validate_json(answer)
    fresh = [OwnVerdict(campaign=campaign, **verdict.model_dump()) for verdict in news.verdicts]
    for verdict in fresh:
        log.log(
            logging.INFO if verdict.status == "accepted" else logging.WARNING,
            "Verdict of round %d: %s: %s",
            *(verdict.round, verdict.status, verdict.reason),
            extra={"fields": verdict.model_dump()},
        )
    verdicts = [*known, *fresh][-KEPT_VERDICTS:]
    state.update(trouble="", round=news.round, rounds=news.rounds, verdicts=verdicts)
    return news


async def await_new_plan(link: Link, state: StateFile, plan: Signed) -> None:
    """Record the news until the server's plan is no longer `plan`."""
    sha256, pause = hashlib.sha256(plan.body.encode()).hexdigest(), SHORTEST_PAUSE
    while (news := await fetch_news(link, state)).plan_sha256 == sha256:
        pause = SHORTEST_PAUSE if news.verdicts else min(1.2 * pause, LONGEST_PAUSE)
        await asyncio.sleep(pause * random.uniform(0.5, 1))
