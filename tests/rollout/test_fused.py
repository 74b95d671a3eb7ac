"""A scan over a batched env gives what stepping it from Python does."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.config import load_config
from ding_like.envs import BatchedEnv, BatchedEnvManager
from ding_like.executor import Executor, choice
from ding_like.executor.compiled import CompiledExecutor
from ding_like.framework.middleware import arguments
from ding_like.policy.memory import Memory, with_memory
from ding_like.recipes import train
from ding_like.rollout import evaluate, roll_out
from ding_like.rollout.fused import FusedRollout, can_fuse
from ding_like.utils import POLICY_REGISTRY, EnvError, set_pkg_seed
from ding_like.utils.tree import to_arrays, tree_map
from tests.executor.stand_ins import CapturedOnCpu
from tests.policy.support import perturb


class Ring(BatchedEnv):
    """Walks a ring of 5 cells until chance ends it. Each cell forbids one move, and all of them from step `stuck`."""

    observation_space = spaces.Dict(cell=spaces.Discrete(5), luck=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(3)
    backend, reset_noise_size, step_noise_size = "torch", 2, 2

    def __init__(self, chance=0.15, stuck=10**6, max_episode_steps=None):
        self.chance, self.stuck, self.max_episode_steps = chance, stuck, max_episode_steps
        self.moves = torch.tensor([1, 2, 4])

    def initial_state(self, noise):
        return {"cell": (5 * noise[:, 0]).long(), "luck": noise, "age": torch.zeros(len(noise), dtype=torch.int64)}

    def observe(self, state):
        return {"cell": state["cell"], "luck": state["luck"]}

    def action_mask(self, state):
        return (torch.arange(3) != state["cell"][:, None] % 3) & (state["age"][:, None] < self.stuck)

    def transition(self, state, action, noise):
        moved = {"cell": (state["cell"] + self.moves[action]) % 5, "luck": noise, "age": state["age"] + 1}
        return moved, moved["cell"] + noise[:, 1], noise[:, 0] < self.chance


def connected(algorithm, env, executor=Executor):
    set_pkg_seed(0)
    manager, kind = BatchedEnvManager(env, 3), POLICY_REGISTRY.get(algorithm)
    both = manager.observation_space, manager.action_space
    policy = kind({"version": 1, "model": kind.complete_model_config({"encoder_hidden_size_list": [8]}, *both)})
    policy.bind(*both)
    perturb(policy.model)
    policy.executor = executor()
    manager.seed(0)
    manager.launch()
    return policy, manager


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    check = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=1e-4, strict=True)
    tree_map(lambda a, b: check(to_arrays(a), b), ours, theirs)


@pytest.mark.parametrize(
    ("algorithm", "executor"), [("r2d2", CompiledExecutor), ("recurrent_ppo", CapturedOnCpu), ("iqn", CompiledExecutor)]
)
def test_masks_and_memory_are_collected_as_the_plain_loop_does(algorithm, executor):
    (plain, plain_env), (policy, env) = connected(algorithm, Ring()), connected(algorithm, Ring(), executor)
    assert policy.masked and can_fuse(policy, env)
    kwargs = {"eps": 0.5} if policy.epsilon_greedy else {}
    act, fused = with_memory(plain, plain_env, functools.partial(plain.explore, **kwargs)), FusedRollout(policy, env)
    memory = Memory(policy.state_size, range(3)) if policy.state_size else None
    for steps in (13, 1, 6):  # The later ones begin in mid-episode.
        theirs, ours = (
            roll_out(plain_env, act, steps, plain.data_spec.recorded),
            fused.collect(env, steps, kwargs, memory),
        )
        assert_close(ours.batch.arrays, theirs.batch.arrays)
        assert_close(ours.last_output, theirs.last_output)
        assert ours.endings == theirs.endings and (steps < 13 or len(ours.endings) > 3)
    assert list(policy.executor.is_compiled.values()) == [True]


@pytest.mark.parametrize(("algorithm", "executor"), [("dqn", CapturedOnCpu), ("recurrent_ppo", CompiledExecutor)])
def test_an_evaluation_plays_and_cuts_the_episodes_of_the_plain_loop(algorithm, executor):
    policy, env = connected(algorithm, Ring(chance=0.04), executor)
    plain, plain_env = connected(algorithm, Ring(chance=0.04))
    fused, cuts = FusedRollout(policy, env), []
    for episodes, cap in [(10, 1000), (10, 20), (2, 3)]:
        ours = fused.evaluate(env, episodes, cap, 0)
        theirs = evaluate(plain_env, with_memory(plain, plain_env, plain.exploit), episodes, cap, 0)
        assert (ours.episodes, ours.cut) == (theirs.episodes, theirs.cut) and len(ours.episodes) == episodes
        assert_close(ours.output, theirs.output)
        cuts.append(ours.cut)
    assert cuts[0] == 0 and 0 < cuts[1] < 10 and list(policy.executor.is_compiled.values()) == [True]


def test_the_step_cap_leaves_an_env_with_a_time_limit_alone():
    policy, env = connected("dqn", Ring(chance=0, max_episode_steps=70))
    result = FusedRollout(policy, env).evaluate(env, 4, 5, 0)
    assert ([episode.length for episode in result.episodes], result.cut) == ([70] * 4, 0)


def test_a_mask_that_allows_nothing_is_refused():
    policy, env = connected("dqn", Ring(stuck=4), CompiledExecutor)
    with pytest.raises(EnvError, match=r"action_mask of env \d allows no action"):
        FusedRollout(policy, env).collect(env, 30, {"eps": 1.0})


def test_an_index_out_of_range_in_compiled_code_is_blamed_on_the_env():
    class Short(Ring):
        def transition(self, state, action, noise):
            moved, reward, terminated = super().transition(state, action, noise)
            return moved, reward + torch.zeros(9).gather(0, state["age"]), terminated

    policy, env = connected("dqn", Short(chance=0), CompiledExecutor)
    with pytest.raises(EnvError, match=r"batched env.*index 9 is out of bounds"):
        FusedRollout(policy, env).collect(env, 12, {"eps": 1.0})
    assert list(policy.executor.is_compiled.values()) == [True]


@pytest.mark.slow
@pytest.mark.parametrize("executor", [CapturedOnCpu, CompiledExecutor])
@pytest.mark.parametrize("algorithm", ["ppo", "recurrent_ppo", "r2d2"])
def test_a_masked_run_is_fused_and_resumes_exactly(algorithm, executor, monkeypatch):
    monkeypatch.setattr(arguments, "choose_executor", lambda *_, **__: executor())
    monkeypatch.setattr(choice, "CudaGraphExecutor", CapturedOnCpu)
    learn = {"batch_size": 4, "update_per_collect": 1} if algorithm == "r2d2" else {"batch_size": 32}
    policy = {"type": algorithm, "model": {"encoder_hidden_size_list": [8]}, "learn": learn}
    policy |= (
        {"random_collect_size": 0, "collect": {"n_sample": 2}} if algorithm == "r2d2" else {"collect": {"n_sample": 64}}
    )
    config = {
        "version": 1,
        "env": {"env_id": f"{__name__}:Ring", "collector_env_num": 4, "n_evaluator_episode": 2},
        "policy": policy,
    }
    runs = [("a", 600, False), ("b", 200, False), ("b", 600, True)]
    straight, _, resumed = (
        train(load_config(config, [f"exp_name={name}", f"max_env_step={steps}", f"runtime.resume={resume}"]))
        for name, steps, resume in runs
    )
    assert straight.update_count and any(name.startswith("roll") for name in resumed.executor.is_compiled)
    assert all(resumed.executor.is_compiled.values()) and all(
        map(torch.equal, straight.parameters(), resumed.parameters())
    )


def test_a_policy_that_adds_to_acting_is_not_fused():
    policy, env = connected("dqn", Ring(), CapturedOnCpu)
    assert can_fuse(policy, env) and can_fuse(policy, env, "exploit")
    policy.__class__ = type("Own", (type(policy),), {"exploit": lambda self, obs: {}})
    assert can_fuse(policy, env) and not can_fuse(policy, env, "exploit")
    policy.__class__ = type("Own", (type(policy),), {"reset": lambda self, ids: None})
    assert not can_fuse(policy, env)
