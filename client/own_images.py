"""The agent's view of the vehicle's images. It lists files, and leaves decoding to the worker."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path

from client.state import StateFile
from defend_common.errors import InputError
from defend_wire.statements import Plan
from road_task.data.forget import forget_deleted
from road_task.data.listing import NoImages
from road_task.data.load import list_labelled

LOOK_SECONDS = 20
log = logging.getLogger("defend")


class OwnImages:
    """The images at `path`, which may come and go while the vehicle runs."""

    def __init__(self, path: Path | None, strict: bool) -> None:
        """Labels that cannot be read are an error if `strict`, and otherwise count as none."""
        self.path, self._strict, self._problem = path, strict, ""
        self._announced: set[tuple[str, str]] = set()

    async def survey(self, plan: Plan, state: StateFile) -> bool:
        """Record the files of each class. Returns whether the campaign can use any."""
        try:
            usable, unknown = await asyncio.to_thread(self._count, plan)
            self._problem = ""
        except (InputError, OSError) as error:
            if self._strict:
                raise
            if self._problem != str(error):
                log.warning("Cannot read the images: %s", error)
            usable, unknown, self._problem = {}, {}, str(error)
        for name in sorted(n for n in unknown if (plan.campaign, n) not in self._announced):
            self._announced.add((plan.campaign, name))
            log.warning(
                "Set aside %d images of %r, a class that the server does not know yet. It has %s",
                *(unknown[name], name, ", ".join(plan.classes)),
            )
        state.update(images=usable, set_aside=unknown)
        return bool(usable)

    async def await_change(self, plan: Plan, state: StateFile) -> None:
        """Return when the first usable image has come, or the last one has gone."""
        had_any = bool(state.now.images)
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if await self.survey(plan, state) != had_any:
                return

    async def keep_cache_clean(self) -> None:
        """Remove deleted images from the cache for ever, also while no server answers."""
        while True:
            if self.path:
                with suppress(InputError, OSError):  # `survey` says why the labels are unreadable
                    await asyncio.to_thread(forget_deleted, self.path)
            await asyncio.sleep(LOOK_SECONDS)

    def _count(self, plan: Plan) -> tuple[dict[str, int], dict[str, int]]:
        with suppress(NoImages):
            if self.path and self.path.exists():
                listing, unknown = list_labelled(self.path, plan.classes, plan.task)
                counts = Counter(listing.labels.tolist())
                return {plan.classes[label]: counts[label] for label in sorted(counts)}, unknown
        return {}, {}
