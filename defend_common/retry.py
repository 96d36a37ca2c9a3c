"""Trying again while a peer is away, with one warning for each cause."""

import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tenacity import AsyncRetrying, RetryCallState, Retrying, retry_if_exception

T = TypeVar("T")
log = logging.getLogger("defend")


class WarnOnce:
    """Logs a lasting trouble once for each cause, and again when it ends."""

    def __init__(self, ended: str) -> None:
        self._ended, self._causes = ended, set[str]()

    def warn(self, trouble: object) -> None:
        """Log `trouble`, unless it has been logged since the last `clear`."""
        if str(trouble) not in self._causes:
            self._causes.add(str(trouble))
            log.warning("Waiting: %s", trouble)

    def clear(self) -> None:
        """Log that the trouble has ended, if there was one."""
        if self._causes:
            self._causes.clear()
            log.info("%s", self._ended)


class Retry:
    """Repeats a call for as long as it fails with an error that `may_pass` accepts.

    `limit` is the seconds of failure after which the last error is raised. With `recovered`, a
    failure that lasts over `quiet` seconds is logged, and `recovered` when it ends. Pauses grow to
    `longest_pause`, and vary at random so that a fleet does not return all at once.
    """

    def __init__(
        self,
        may_pass: Callable[[BaseException], bool],
        recovered: str = "",
        *,
        limit: float | None = None,
        quiet: float = 0,
        longest_pause: float = 10,
    ) -> None:
        self._may_pass, self._warning = may_pass, WarnOnce(recovered)
        self._limit = float("inf") if limit is None else limit
        self._quiet = quiet if recovered else float("inf")
        self._longest_pause = longest_pause

    def call(self, attempt: Callable[[], T]) -> T:
        """The result of the first `attempt` that succeeds."""
        result = Retrying(**self._policy())(attempt)
        self._warning.clear()
        return result

    async def call_async(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """The same for an attempt that is awaited."""

        async def awaited() -> T:
            return await attempt()

        result: T = await AsyncRetrying(**self._policy())(awaited)
        self._warning.clear()
        return result

    def _policy(self) -> dict[str, Any]:
        first_failure = 0.0

        def seconds_failing() -> float:
            nonlocal first_failure
            first_failure = first_failure or time.monotonic()
            return time.monotonic() - first_failure

        def pause(state: RetryCallState) -> float:
            doubling = 0.01 * 2 ** min(state.attempt_number, 20)
            longest = min(1 + seconds_failing() / 20, self._longest_pause)
            return min(doubling, longest) * random.uniform(0.5, 1.5)

        def warn(state: RetryCallState) -> None:
            if state.outcome and seconds_failing() >= self._quiet:
                self._warning.warn(state.outcome.exception())

        return {
            "retry": retry_if_exception(self._may_pass),
            "stop": lambda _: seconds_failing() >= self._limit,
            "wait": pause,
            "before_sleep": warn,
            "reraise": True,
        }
