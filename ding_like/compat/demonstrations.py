"""The steps of an exploring policy, for `collect_demo_data`."""

from functools import partial
from typing import Any

import numpy as np

from ding_like.envs import VecEnv
from ding_like.policy import Policy
from ding_like.policy.memory import Memory
from ding_like.rollout.loop import roll_out
from ding_like.utils.batch import Batch


def demonstrate(policy: Policy, env: VecEnv, count: int) -> Batch:
    """Return exactly `count` transitions. The normalisers stay as they are, which under a collector they would not."""
    # As in DI-engine, Q-learning takes no random actions here.
    act: Any = partial(policy.explore, eps=0.0) if policy.epsilon_greedy else policy.explore
    env.launch()
    if policy.state_size:
        act = Memory(policy.state_size, range(env.env_num)).following(env, act)
    steps, rest = divmod(count, env.env_num)
    pieces = [roll_out(env, act, steps, ("action",), policy.reset).batch] if steps else []
    if rest:
        pieces.append(roll_out(env, act, 1, ("action",), policy.reset).batch[np.arange(rest)])
    return Batch.concatenate(pieces)
