"""Collecting replies under a deadline, and checking the models in them."""

import logging
import threading
import time
from collections.abc import Sequence

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from defend_strategy.weights import Weights, is_variance

SUPERLINK = 1  # the sender of errors that Flower itself makes, such as "node unavailable"
log = logging.getLogger("defend")


class BadReply(ValueError):
    """A reply cannot be used. The message is the reason in the client's verdict."""


def exchange(grid: Grid, messages: Sequence[Message], timeout: float) -> dict[int, Message]:
    """Send messages, and return the replies that came in time, by the node that was asked.

    Each reply is pulled on its own thread: an upload that never ends blocks the pull that meets
    it, and with it every other reply of that pull.
    """
    started = time.monotonic()
    replies: dict[int, Message] = {}

    def collect(message_id: str, node: int) -> None:
        while (waited := time.monotonic() - started) < timeout:
            try:
                pulled = list(grid.pull_messages([message_id]))
            except Exception as error:  # a sender controls the bytes that Flower parses here
                log.debug("pulling the reply of node %s failed: %r", node, error)
                pulled = []
            for reply in pulled:
                # A node can write any sender into its reply, and push messages nobody asked for.
                senders = (node, SUPERLINK) if reply.has_error() else (node,)
                if (
                    reply.metadata.reply_to_message_id == message_id
                    and reply.metadata.src_node_id in senders
                ):
                    replies[node] = reply
                    return
            time.sleep(min(1.0, 0.02 + waited / 20))

    ids = grid.push_messages(list(messages)) if messages else []
    threads = [
        threading.Thread(target=collect, args=(sent, message.metadata.dst_node_id), daemon=True)
        for sent, message in zip(ids, messages, strict=False)
        if sent
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, started + timeout - time.monotonic()))
    return dict(replies)


def check_update(update: Weights, model: Weights) -> Weights:
    """Return `update` in the order of `model`, or raise `BadReply` if it is no such model."""
    if missing := model.keys() - update.keys():
        raise BadReply(f"array {min(missing)!r} is missing")
    if extra := update.keys() - model.keys():
        raise BadReply(f"array {min(extra)[:80]!r} is not part of the model")
    for name, expected in model.items():
        array = update[name]
        if array.shape != expected.shape:
            raise BadReply(f"array {name!r} has shape {array.shape}, not {expected.shape}")
        if array.dtype != expected.dtype:
            raise BadReply(f"array {name!r} has type {array.dtype}, not {expected.dtype}")
        if not np.isfinite(array).all():
            raise BadReply(f"array {name!r} has values that are not finite")
        if is_variance(name) and (array < 0).any():
            raise BadReply(f"array {name!r} has a negative variance")
    return {name: update[name] for name in model}
