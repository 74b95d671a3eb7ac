import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ding_like.agents.rainbow.trainers.serving import Batcher


def test_a_server_answers_when_a_batch_fills_or_the_delay_passes():
    sizes = []

    def doubled(states, masks):
        sizes.append(len(states))
        return 2 * states

    def ask(batcher, count):
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda number: batcher.request(np.array([number]), np.ones(1)).item(), range(count)))

    assert ask(Batcher(doubled, size=3, delay=1000), 6) == [0, 2, 4, 6, 8, 10]
    began = time.monotonic()
    assert ask(Batcher(doubled, size=3, delay=0.2), 1) == [0]
    assert time.monotonic() - began >= 0.2 and sizes == [3, 3, 1]
