"""Running work on all cores while the caller's thread stays free for Ctrl-C, a time limit and a progress bar."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsmo.arrays import Array, default_device, full_precision

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """Those that this process may use. joblib's workers get their share through OMP_NUM_THREADS."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(allowed, int(limit)) if limit.isdecimal() and int(limit) else allowed


class Watch:
    """Shared by the threads of one call. `bar` is a tqdm bar that counts dual problems."""

    def __init__(self, max_time: float | None = None, bar: Any = None, workers: int | None = None) -> None:
        self.deadline = time.monotonic() + (np.inf if max_time is None else max_time)
        self.bar, self.workers, self.begun = bar, workers or cores(), False
        self.error: BaseException | None = None  # the first, which cancels the rest

    @property
    def expired(self) -> bool:
        """The first slice of work is always done, however long it took to compile."""
        return self.begun and time.monotonic() > self.deadline

    def go_on(self, gap: Array, a: Array) -> bool:
        """Called by a solver between slices of work."""
        if self.error:
            raise CancelledError
        self.begun = True
        if self.bar is not None:
            support = np.count_nonzero(np.asarray(a))
            self.bar.set_postfix_str(f"gap={max(float(gap), 0):.2g}, support vectors={support}", refresh=False)
            self.bar.update(0)
        return not self.expired

    def solved(self, count: int) -> None:
        if self.bar is not None:
            with self.bar.get_lock():
                self.bar.update(count)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
        """An error or Ctrl-C is raised at once. The other threads then stop at the end of their slice."""

        def call(item: Item) -> Result:
            # Statuses report values that are not finite.
            with jax.default_device(device), full_precision(), np.errstate(all="ignore"):
                return function(item)

        device = default_device()  # a setting of this thread alone
        pool = ThreadPoolExecutor(max(1, workers), "jaxsmo")
        try:
            futures = [pool.submit(call, item) for item in items]
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        except BaseException as error:
            self.error = self.error or error
            raise self.error from self.error.__cause__
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
