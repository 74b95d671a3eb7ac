"""The examples that the API reference shows for `Collector` and `Evaluator`."""

import inspect
import re

import numpy as np

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as mw
from ding_like.policy import DQNPolicy
from ding_like.utils import Batch, set_pkg_seed


def test_the_bandit_collector_and_evaluator_train_a_policy():
    names = {"mw": mw, "np": np, "Batch": Batch}
    for base in (mw.Collector, mw.Evaluator):
        exec(re.search(r"```python\n(.*?)```", inspect.getdoc(base), re.DOTALL)[1], names)
    cfg = load_config("dqn", ["env.env_id=CartPole-v1", "runtime.executor=eager"])
    set_pkg_seed(0)
    policy, buffer = DQNPolicy(cfg.policy), DequeBuffer(1000)
    with task.start(ctx=OnlineRLContext()):
        task.use(names["BanditEvaluator"](every=10, policy=policy.eval_mode))
        task.use(names["BanditCollector"](policy.collect_mode))
        task.use(mw.data_pusher(cfg, buffer))
        task.use(mw.OffPolicyLearner(cfg, policy.learn_mode, buffer))
        task.run(max_step=30)
    assert (task.ctx.env_episode, task.ctx.last_eval_value) == (240, 1.0)
    assert task.ctx.last_eval_iter == task.ctx.train_iter > 0
