"""An inference server: it answers many threads with one pass of the network."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

ValueFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Batcher:
    """Calls `values` when `size` requests are in, or `delay` seconds after the first of them."""

    def __init__(self, values: ValueFunction, size: int, delay: float) -> None:
        self._values, self._size, self._delay = values, size, delay
        self._open: list[tuple[np.ndarray, np.ndarray, Future[np.ndarray]]] = []
        self._filled = threading.Condition()

    def request(self, state: np.ndarray, mask: np.ndarray) -> np.ndarray:
        answer: Future[np.ndarray] = Future()
        with self._filled:
            batch = self._open
            batch.append((state, mask, answer))
            is_first = len(batch) == 1
            if len(batch) == self._size:
                self._open = []
                self._filled.notify_all()
            if is_first and not self._filled.wait_for(lambda: self._open is not batch, self._delay):
                self._open = []
        if is_first:  # The first thread computes for all.
            states, masks, answers = zip(*batch, strict=True)
            try:
                for each, row in zip(answers, self._values(np.stack(states), np.stack(masks)), strict=True):
                    each.set_result(row)
            except Exception as error:
                for each in answers:
                    each.set_exception(error)
        return answer.result()
