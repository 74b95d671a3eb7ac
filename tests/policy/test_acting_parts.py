"""Every copy of a policy that is made for acting acts as the policy does, or is refused."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import ding_like
from ding_like.distributed.weights import Weights
from ding_like.envs import BaseEnvTimestep
from ding_like.policy import DQNPolicy, R2D2Policy
from ding_like.policy.checkpoint import acting_state, read_checkpoint, rebuild_policy, save_checkpoint
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.errors import CheckpointError
from tests.paths import FIXTURES
from tests.policy import own_policies
from tests.policy.own_policies import CFG, DRIFTING
from tests.policy.support import BOX, CHOICE, VECTOR, OwnQ, make

OBS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
PATH, STORED = Path("policy.pth.tar"), FIXTURES / "checkpoints"


def built(kind):
    policy = kind(CFG)
    policy.bind(VECTOR, CHOICE)
    return policy


def trained(kind):
    (policy := built(kind)).drift()
    return policy


def saved(policy):
    save_checkpoint(PATH, policy, acting_state(policy))
    return read_checkpoint(PATH)


def rebuilt(content, kind, **more):
    return rebuild_policy(content, None, {"type": f"{kind.__module__}:{kind.__name__}"}, **more)


def assert_acts_alike(first, second):
    np.testing.assert_equal(first.exploit(OBS), second.exploit(OBS))


@pytest.mark.parametrize("kind", DRIFTING)
def test_a_checkpoint_holds_what_acting_uses_and_no_optimiser(kind):
    policy = trained(kind)
    assert_acts_alike(rebuilt(content := saved(policy), kind), policy)
    assert not any("moment" in key for key in content.get("others", {})) and PATH.stat().st_size < 20_000
    assert any(key.startswith("target") for key in content.get("others", {})) == (kind is own_policies.Target)


@pytest.mark.parametrize("kind", DRIFTING)
@pytest.mark.parametrize("view", ["learn_mode", "collect_mode"])
def test_a_views_state_holds_it_too(kind, view):
    policy, fresh = trained(kind), built(kind)
    torch.save(getattr(policy, view).state_dict(), PATH)
    fresh.eval_mode.load_state_dict(torch.load(PATH))
    assert_acts_alike(fresh, policy)


@pytest.mark.parametrize("kind", DRIFTING)
def test_another_process_is_sent_it(kind):
    ours, theirs = built(kind), built(kind)
    sender, receiver = Weights([ours], []), Weights([theirs], [])
    receiver.load(sender.export())
    ours.drift()
    receiver.load(sender.export())
    assert_acts_alike(theirs, ours)


def test_a_collector_keeps_the_state_that_the_learner_never_changes():
    ours, theirs = built(own_policies.Tensors), built(own_policies.Tensors)
    sender, receiver = Weights([ours], []), Weights([theirs], [])
    theirs.seen += 4
    ours.gain.data += 1
    receiver.load(sender.export())
    assert theirs.seen.tolist() == [[4, 4]] and theirs.gain.tolist() == [1, 1]


def test_saving_leaves_a_policy_as_it_was():
    policy = trained(own_policies.Layer).train()
    before, random_state = copy.deepcopy(policy.state_dict()), torch.get_rng_state()
    acting_state(policy)
    after = policy.state_dict()
    assert before.pop("_extra_state") == after.pop("_extra_state") and policy.env.training and policy.model.training
    torch.testing.assert_close((before, random_state), (after, torch.get_rng_state()), rtol=0, atol=0)


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection, self.sharpness, self.layer = torch.randn(3, 8), 1.0, nn.Linear(8, 2)

    def forward(self, obs):
        return self.layer((self.sharpness * obs @ self.projection).sin())


def test_a_models_plain_tensors_and_numbers_are_kept():
    policy = make("dqn", Features())
    policy.model.sharpness = 3.0
    assert_acts_alike(rebuild_policy(saved(policy), Features(), {}), policy)


def test_a_model_that_takes_the_weights_but_acts_otherwise_is_refused():
    with pytest.raises(CheckpointError, match="DQNPolicy with OwnQ gives another"):
        rebuild_policy(saved(make("dqn", OwnQ(3, 2))), OwnQ(3, 2, activation=nn.ReLU()), {})


def test_a_hook_that_changes_the_outputs_is_missed():
    policy = make("dqn")
    policy.model.head.register_forward_hook(lambda _layer, _inputs, output: -output)
    with pytest.raises(CheckpointError, match="a hook"):
        rebuild_policy(saved(policy), None, {})


class Noisy(own_policies.Shifted):
    def shift(self, obs):
        return torch.randn(len(obs), 2) + torch.tensor(self.act_noise.normal())


def test_a_policy_that_draws_as_it_acts_still_opens():
    policy = built(Noisy)
    assert torch.equal(rebuilt(saved(policy), Noisy).model.head.last.weight, policy.model.head.last.weight)


def test_a_function_that_a_script_set_must_be_passed():
    def reward_fn(previous, obs, action, next_obs):
        return -100 * action[:, 0]

    kind = POLICY_REGISTRY.get("mopp")
    plan = {"pop_size": 4, "pred_len": 1, "n_action_samples": 2}
    policy = kind({"model": kind.complete_model_config({}, VECTOR, BOX), "plan": plan})
    policy.bind(VECTOR, BOX)
    policy.reward_fn, policy.report = reward_fn, print
    saved(policy)
    with pytest.raises(CheckpointError, match=r"acted with reward_fn, .*functions=\{'reward_fn'"):
        ding_like.load_policy(PATH)
    with pytest.raises(CheckpointError, match="Did you mean 'reward_fn'"):
        ding_like.load_policy(PATH, functions={"reward_fun": reward_fn})
    assert_acts_alike(ding_like.load_policy(PATH, functions={"reward_fn": reward_fn}).policy, policy)


def test_a_part_that_the_class_has_gained_since_is_missed():
    with pytest.raises(CheckpointError, match="Layer acts with env, which the saved state lacks"):
        built(own_policies.Layer).eval_mode.load_state_dict(saved(built(DQNPolicy)))


def test_format_1_opens_unless_it_lacks_what_acting_uses():
    content = read_checkpoint(STORED / "v1_unused_critic.pth.tar")
    weights = rebuilt(content, own_policies.UnusedCritic).model.state_dict()
    torch.testing.assert_close(dict(weights), content["model"])
    with pytest.raises(CheckpointError, match="acts with gain, seen, which the saved state lacks"):
        rebuilt(read_checkpoint(STORED / "v1_tensors.pth.tar"), own_policies.Tensors)


def test_format_2_opens_whole():
    policy = rebuilt(read_checkpoint(STORED / "v2_tensors.pth.tar"), own_policies.Tensors)
    assert policy.shift(None).tolist() == [1 + 3 + 5, 1 + 1 + 5]


def test_a_last_transition_clears_the_memory_of_its_env_alone():
    policy = R2D2Policy(CFG)
    policy.bind(spaces.Box(-9, 9, (3,)), CHOICE)
    view, obs = policy.collect_mode, {"a": OBS[0], "b": OBS[0]}
    first = view.forward(obs, eps=0)
    for name, done in (("a", False), ("b", True)):
        view.process_transition(OBS[0], first[name], BaseEnvTimestep(OBS[1], 0.0, done, {}))
    second = view.forward(obs, eps=0)
    assert second["a"]["prev_state"].any() and not second["b"]["prev_state"].any()
