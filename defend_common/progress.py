"""The progress bar of every long loop."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

tqdm.set_lock(threading.RLock())  # the default is a semaphore, which a killed process leaves behind


@contextmanager
def progress_bar(title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with the number of units just done.

    The bar shows only on a terminal, and only after two seconds. It leaves no trace, so log what
    a reader of the log should know.
    """
    bar = tqdm(desc=title, total=total, unit=unit, disable=None, delay=2, leave=False)
    with bar, logging_redirect_tqdm([] if bar.disable else [logging.getLogger("defend")]):
        yield bar.update
