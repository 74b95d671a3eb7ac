"""The stock models on images of every layout."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.config import load_config
from ding_like.executor.compiled import CompiledExecutor
from ding_like.model.encoder import Encoder
from ding_like.recipes import train
from ding_like.utils.tree import tree_map
from tests.executor.stand_ins import needs_gpu
from tests.executor.test_parity import assert_parity

SHAPES = {"first": (3, 10, 12), "last": (10, 12, 3), "bool": (10, 10, 4), "grey": (36, 36)}
UNEVEN = {"uneven": (39, 42, 1)}


class Lamp(gymnasium.Env):
    """The first or the second half of the image is lit. The action that names it pays 1."""

    def __init__(self, form, continuous=False):
        self.in_dict = form == "dict"
        dtype, high = (bool, 1) if form == "bool" else (np.uint8, 255)
        self.image = spaces.Box(0, high, (SHAPES | UNEVEN).get(form, (20, 20, 3)), dtype)
        self.observation_space = (
            spaces.Dict(image=self.image, clock=spaces.Box(0, 1, (2,))) if self.in_dict else self.image
        )
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def observe(self, side):
        image = np.zeros(self.image.shape, self.image.dtype)
        np.array_split(image, 2, 1)[side][:] = self.image.high.max()
        return {"image": image, "clock": np.ones(2, np.float32)} if self.in_dict else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.observe(self.side), {}

    def step(self, action):
        choice = action if isinstance(self.action_space, spaces.Discrete) else (action[0] + 1) / 2
        return self.observe(self.side), 1.0 - abs(float(choice) - self.side), True, False, {}


POLICIES = {
    "dqn": {"random_collect_size": 16, "learn": {"batch_size": 16, "update_per_collect": 2}},
    "ppo": {"collect": {"n_sample": 32}, "learn": {"batch_size": 16, "epoch_per_collect": 3, "learning_rate": 1e-3}},
    "sac": {
        "random_collect_size": 16,
        "model": {"actor_head_hidden_size": 64, "critic_head_hidden_size": 64},
        "collect": {"n_sample": 8},
        "learn": {"batch_size": 16, "update_per_collect": 4, "learning_rate_q": 1e-3, "learning_rate_policy": 3e-4},
    },
}


def config(algorithm, form, stacked):
    env = {"env_id": f"{__name__}:Lamp", "kwargs": {"form": form, "continuous": algorithm == "sac"}}
    if stacked:
        env["env_wrapper"] = [{"type": "FrameStackObservation", "kwargs": {"stack_size": 2}}]
    policy = {"type": algorithm, **POLICIES[algorithm]}
    policy["model"] = {**policy.get("model", {}), "encoder_hidden_size_list": [32]}
    return {
        "version": 1,
        "max_env_step": 256,
        "env": {**env, "n_evaluator_episode": 0},
        "policy": policy,
        "runtime": {"threads": 1},
    }


LAYOUTS = [*((form, False) for form in (*SHAPES, "dict")), ("grey", True), ("dict", True)]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("algorithm", "form", "stacked"),
    [
        # The quick tier has each layout once, with DQN and PPO in turn.
        pytest.param(algorithm, *layout, marks=[pytest.mark.slow] * (algorithm != ("dqn", "ppo")[index % 2]))
        for algorithm in POLICIES
        for index, layout in enumerate(LAYOUTS)
    ],
)
def test_each_model_learns_from_each_layout(algorithm, form, stacked):
    policy = train(load_config(config(algorithm, form, stacked), ["runtime.executor=eager", "runtime.progress=false"]))
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in policy.model.modules())
    sides = tree_map(lambda *both: np.stack(both), *map(Lamp(form).observe, (0, 1)))
    obs = tree_map(lambda leaf: np.stack([leaf, leaf], 1), sides) if stacked else sides
    assert (policy.exploit(obs)["action"].ravel() > 0).tolist() == [False, True]


@pytest.mark.parametrize(
    ("shape", "to_planes"),
    [
        ((4, 84, 84), lambda obs: obs),
        ((32, 6, 6), lambda obs: obs),
        ((212, 164, 3), lambda obs: obs.permute(0, 3, 1, 2)),
        ((10, 10, 10), lambda obs: obs.permute(0, 3, 1, 2)),
        ((8, 8, 111), lambda obs: obs.permute(0, 3, 1, 2)),
        ((44, 52), lambda obs: obs[:, None]),
        ((2, 3, 9, 7), lambda obs: torch.cat([obs[:, 0], obs[:, 1]], 1)),
        ((2, 9, 7, 3), lambda obs: torch.cat([obs[:, 0], obs[:, 1]], 3).permute(0, 3, 1, 2)),
    ],
)
def test_filters_slide_over_the_picture_and_not_over_its_channels(shape, to_planes):
    features, obs = Encoder(shape, [8]).features, torch.rand(2, *shape)
    torch.testing.assert_close(features(obs), features.layers(to_planes(obs)).flatten(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "form", "stacked"),
    [("dqn", "bool", False), ("ppo", "dict", True), ("sac", "first", False), ("dqn", "uneven", False)],
)
def test_compiled_steps_on_images_match_eager(monkeypatch, algorithm, form, stacked):
    assert_parity(monkeypatch, config(algorithm, form, stacked), CompiledExecutor)


@needs_gpu
@pytest.mark.parametrize("algorithm", POLICIES)
def test_convolutions_on_a_gpu_resume_exactly(algorithm):
    def weights(*overrides):
        policy = train(load_config(config(algorithm, "grey", True), ["policy.cuda=true", *overrides]))
        assert all(policy.executor.is_compiled.values())
        return torch.nn.utils.parameters_to_vector(policy.parameters())

    weights("exp_name=broken", "max_env_step=128")
    assert torch.equal(weights("exp_name=broken", "runtime.resume=true"), weights("exp_name=straight"))
