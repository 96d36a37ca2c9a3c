"""Collecting replies under a deadline, and checking the models in them."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from defend_strategy.channel import BadReply
from defend_strategy.loop.layout import Layout
from defend_strategy.weights import Weights

SUPERLINK = 1  # the sender of errors that Flower itself makes, such as "node unavailable"
_CHECK_SECONDS = 0.1
log = logging.getLogger("defend")


@runtime_checkable
class MeteredGrid(Protocol):
    """A Grid that can tell a slow link from a silent node."""

    def transfer_seconds(self, message_id: str) -> float:
        """How long the node has so far spent moving the bytes of a message and its reply."""


@dataclass
class Collected:
    """What came of sending messages. Each mapping is by the node that was asked."""

    replies: dict[int, Message] = field(default_factory=dict)
    seconds: dict[int, float] = field(default_factory=dict)
    """How long each reply that is no error took, transfers aside."""
    timed_out: bool = False


MayEnd = Callable[[Mapping[int, float], Mapping[int, float]], bool]
"""Takes `Collected.seconds` and the same for the awaited nodes; says whether to stop waiting."""


def exchange(grid: Grid, messages: Sequence[Message], timeout: float) -> dict[int, Message]:
    """Send messages, and return the replies that came in time, by the node that was asked."""
    return collect(grid, messages, timeout).replies


def collect(
    grid: Grid, messages: Sequence[Message], timeout: float, may_end: MayEnd | None = None
) -> Collected:
    """Send messages, and wait for all replies, for the timeout, or until `may_end` agrees.

    Each reply is pulled on its own thread: an upload that never ends blocks the pull that meets
    it, and with it every other reply of that pull.
    """
    started, ended, arrival = time.monotonic(), threading.Event(), threading.Condition()
    result, meter = Collected(), grid if isinstance(grid, MeteredGrid) else None

    def spent(message_id: str) -> float:
        return time.monotonic() - started - (meter.transfer_seconds(message_id) if meter else 0)

    def receive(node: int, message_id: str) -> None:
        while not (reply := _pull(grid, node, message_id)):
            if ended.wait(min(1.0, 0.02 + (time.monotonic() - started) / 20)):
                return
        with arrival:
            if not ended.is_set():
                result.replies[node] = reply
                if not reply.has_error():
                    result.seconds[node] = spent(message_id)
                arrival.notify()

    ids = grid.push_messages(list(messages)) if messages else []
    sent = {m.metadata.dst_node_id: id_ for m, id_ in zip(messages, ids, strict=False) if id_}
    for item in sent.items():
        threading.Thread(target=receive, args=item, daemon=True).start()
    with arrival:
        try:
            while awaited := sent.keys() - result.replies.keys():
                result.timed_out = time.monotonic() - started >= timeout
                if result.timed_out or (
                    may_end and may_end(result.seconds, {n: spent(sent[n]) for n in awaited})
                ):
                    break
                arrival.wait(_CHECK_SECONDS)
        finally:
            ended.set()
    return result


def _pull(grid: Grid, node: int, message_id: str) -> Message | None:
    try:
        pulled = list(grid.pull_messages([message_id]))
    except Exception as error:  # a sender controls the bytes that Flower parses here
        log.debug("pulling the reply of node %s failed: %r", node, error)
        return None
    for reply in pulled:
        # A node can write any sender into its reply, and push messages nobody asked for.
        senders = (node, SUPERLINK) if reply.has_error() else (node,)
        metadata = reply.metadata
        if metadata.reply_to_message_id == message_id and metadata.src_node_id in senders:
            return reply
    return None


def check_update(update: Weights, model: Weights, layout: Layout) -> Weights:
    """`update` in the order and types of `model`, less its constants. Raises `BadReply`."""
    if missing := model.keys() - update.keys():
        raise BadReply(f"array {min(missing)!r} is missing")
    if extra := update.keys() - model.keys():
        raise BadReply(f"array {min(extra)[:80]!r} is not part of the model")
    checked = {}
    for name, expected in model.items():
        array = update[name]
        if array.shape != expected.shape:
            raise BadReply(f"array {name!r} has shape {array.shape}, not {expected.shape}")
        if name in layout.constants:
            if not np.array_equal(array, expected, equal_nan=expected.dtype.kind == "f"):
                raise BadReply(f"array {name!r} is a constant, such as a mask, but was changed")
            continue
        if not np.can_cast(array.dtype, expected.dtype, "same_kind"):
            raise BadReply(f"array {name!r} has type {array.dtype}, not {expected.dtype}")
        with np.errstate(over="ignore"):
            checked[name] = array = array.astype(expected.dtype, copy=False)
        if not np.isfinite(array).all():
            raise BadReply(f"array {name!r} has values that are not finite")
        if name in layout.variances and (array < 0).any():
            raise BadReply(f"array {name!r} has a negative variance")
    return checked
