"""The examples in the docstrings that the API reference shows."""

import inspect
import re

from gymnasium.spaces import Box

from ding_like.policy import CollectView, PPOPolicy


def run_example(documented):
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", inspect.getdoc(documented), re.DOTALL)[1], namespace)
    return namespace


def test_the_loop_over_views_learns():
    names = run_example(CollectView)
    assert len(names["metrics"]) == names["policy"].update_count == 4  # Two epochs of two minibatches.


def test_the_own_model_fits_ppo_and_its_saved_weights_load_into_the_bare_module():
    kind = run_example(PPOPolicy)["ActorCritic"]
    policy, bare = PPOPolicy({}, model=kind(3, 1)), kind(3, 1)
    policy.bind(Box(-1, 1, (3,)), Box(-2, 2, (1,)))
    bare.load_state_dict(policy.learn_mode.state_dict()["model"])
    assert bare.mu.weight.equal(policy.model.mu.weight)
