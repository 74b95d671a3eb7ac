"""Acting for many steps in a row gives what single calls give."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

from ding_like.executor import Executor
from ding_like.policy import DQNPolicy
from ding_like.policy.acting import Explorer, act_inputs_ahead, exploiting
from ding_like.policy.memory import Memory
from ding_like.policy.probing import random_observations
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.errors import EnvError, PipelineError
from tests.policy.support import VECTOR, bound, make

ONLINE = [
    (name, kind)
    for name in POLICY_REGISTRY
    if not POLICY_REGISTRY.get(name).data_spec.offline
    for kind in POLICY_REGISTRY.get(name).action_kinds
]


@pytest.mark.parametrize(("name", "kind"), ONLINE)
def test_a_rollouts_actions_and_stream_are_those_of_single_calls(name, kind):
    policy = bound(name, kind)
    kwargs = {"eps": 0.5} if policy.epsilon_greedy else {}
    copied, rng = copy.deepcopy(policy), np.random.RandomState(0)
    for steps, rows in ((4, 3), (1, 5), (2, 1)):  # Odd counts leave half of a 64-bit draw in the generator.
        act, memories = (
            Explorer(policy, rows).begin(steps, kwargs),
            [Memory(policy.state_size, range(rows)) for _ in "ab"],
        )
        for _ in range(steps):
            obs = random_observations(policy, rng, rows)
            expected = memories[0].step(lambda obs, **state: copied.explore(obs, **state, **kwargs), obs)
            np.testing.assert_equal(memories[1].step(act, obs), expected)
        assert policy.act_noise.bit_generator.state == copied.act_noise.bit_generator.state
    np.testing.assert_equal(
        memories[1].step(exploiting(policy, policy.executor, {}), obs), memories[0].step(copied.exploit, obs)
    )


class Annealing(DQNPolicy):
    """Its inputs come from one array, and depend on the episodes that have ended."""

    def build(self):
        super().build()
        self.ended, self.calls, self.uniform = 0, [], np.zeros((2, 1))

    def act_inputs(self, rows, eps):
        self.calls.append(self.ended)
        return self.act_noise.random(out=self.uniform), np.array(eps)


def annealing():
    policy = Annealing({"model": {"obs_shape": 3, "action_shape": 2}})
    policy.bind(VECTOR, spaces.Discrete(2))
    return policy


def test_a_users_act_inputs_is_called_at_each_step():
    policy = annealing()
    act = Explorer(policy, 1).begin(3, {"eps": 0.5})
    for policy.ended in range(3):
        act(np.zeros((1, 3), np.float32))
    assert policy.calls == [0, 1, 2]


def test_a_users_inputs_may_be_drawn_ahead_into_one_array():
    policy = annealing()
    expected = copy.deepcopy(policy.act_noise).random((3, 2, 1))
    np.testing.assert_equal(act_inputs_ahead(policy, 3, 1, eps=0.5), (expected, [0.5] * 3))


def test_a_users_explore_and_exploit_run():
    policy = make("ppo")
    policy.explore = policy.exploit = lambda obs: "theirs"
    assert Explorer(policy, 1).begin(4, {})(None) == exploiting(policy, policy.executor, {})(None) == "theirs"


def test_the_checks_of_explore_stay():
    with pytest.raises(PipelineError, match="explores without `eps`"):
        Explorer(make("ppo"), 1).begin(4, {"eps": 0.1})
    policy = bound("ppo", "discrete")
    obs = random_observations(policy, np.random.RandomState(0), 2)
    obs["action_mask"][1] = 0
    for act in (Explorer(policy, 2).begin(4, {}), exploiting(policy, policy.executor, {})):
        with pytest.raises(EnvError, match="env 1 allows no action"):
            act(obs)


def test_an_explorer_follows_a_policy_that_gets_another_explore_or_executor():
    policy, obs = make("ppo"), np.zeros((1, 3), np.float32)
    explorer = Explorer(policy, 1)
    assert "logp" in explorer.begin(1, {})(obs)
    policy.executor = Executor()
    policy.executor.run = lambda *_: {"action": "new executor"}
    assert explorer.begin(1, {})(obs) == {"action": "new executor"}
    policy.explore = lambda obs: "theirs"
    assert explorer.begin(1, {})(obs) == "theirs"
