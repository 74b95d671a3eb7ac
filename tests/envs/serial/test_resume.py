from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, NormalizeReward, TimeLimit, TransformReward

from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper, SubprocessEnvManagerV2, make_env
from ding_like.utils import CheckpointError
from tests.envs.support import play, reloaded
from tests.envs.toy_envs import CounterEnv, OldGymEnv, SavingWalkEnv, WalkEnv


class Opaque(gymnasium.Wrapper):
    """Keeps its state in an object that cannot be saved."""

    def reset(self, **kwargs):
        self.steps = iter(range(1000))
        return self.env.reset(**kwargs)

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward + next(self.steps), *rest


EXACT = {
    "cartpole": partial(gymnasium.make, "CartPole-v1"),
    "pendulum": partial(gymnasium.make, "Pendulum-v1", max_episode_steps=20),
    "blackjack": partial(gymnasium.make, "Blackjack-v1"),
    "lunarlander": partial(make_env, {"env_id": "LunarLander-v3", "kwargs": {"max_episode_steps": 20}}),
    "dizoo": partial(make_env, {"type": "pendulum", "act_scale": True, "rew_clip": True}),
    "old": OldGymEnv,
    "wide_discrete": lambda: CounterEnv(20, action_space=Discrete(300, start=-200)),
    "own_state": lambda: TimeLimit(SavingWalkEnv(), 20),
    "own_state_ding": lambda: DingEnvWrapper(TimeLimit(SavingWalkEnv(), 20)),
    "own_state_stacked": lambda: FrameStackObservation(NormalizeReward(TimeLimit(SavingWalkEnv(), 20)), 3),
    "own_state_normalised": lambda: NormalizeObservation(TimeLimit(SavingWalkEnv(), 20)),
    "normalised_rewards": lambda: NormalizeReward(TimeLimit(WalkEnv(), 4)),
    "opaque": lambda: Opaque(TimeLimit(WalkEnv(), 20)),
}


IN_WORKERS = ("pendulum", "blackjack", "wide_discrete", "own_state_stacked", "normalised_rewards")


@pytest.mark.parametrize(
    ("kind", "name"),
    [(BaseEnvManagerV2, name) for name in EXACT]
    + [
        pytest.param(SubprocessEnvManagerV2, name, marks=() if name in IN_WORKERS else pytest.mark.slow)
        for name in EXACT
    ],
)
def test_a_resumed_manager_continues_as_one_left_alone(build, kind, name):
    env_fn = [EXACT[name]] * 2
    alone, saved = build(*env_fn), build(*env_fn, kind=kind)
    for manager in (alone, saved):
        play(manager, 29)
    other = reloaded(build, saved, *env_fn, kind=kind)
    other = reloaded(build, other, *env_fn, kind=kind)  # A restored manager must be able to save again.
    assert other.inexact == []
    assert other.episode_steps.tolist() == alone.episode_steps.tolist()
    expected = play(alone, 35, seed=1)
    np.testing.assert_equal(play(other, 35, seed=1), expected)
    np.testing.assert_equal(play(saved, 35, seed=1), expected)


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_a_snapshot_of_the_first_steps_does_not_rewind_gymnasiums_env_checker(build, steps):
    manager = build(partial(gymnasium.make, "CartPole-v1"))
    play(manager, steps)
    state, expected = manager.state_dict(), play(manager, 4)
    manager.load_state_dict(state)
    np.testing.assert_equal(play(manager, 4), expected)


def test_a_state_is_a_copy_and_can_rewind_its_own_manager(build):
    manager = build(SavingWalkEnv, launch=False)
    state = manager.state_dict()
    expected = play(manager, 5)
    for _ in range(2):
        manager.load_state_dict(state)
        np.testing.assert_equal(play(manager, 5), expected)


@pytest.mark.parametrize("env", [WalkEnv, SavingWalkEnv])
def test_workers_resume_envs_that_draw_from_the_global_generators(build, env):
    manager = build(partial(env, "global"), kind=SubprocessEnvManagerV2)
    play(manager, 5)
    other = reloaded(build, manager, partial(env, "global"), kind=SubprocessEnvManagerV2)
    np.testing.assert_equal(play(other, 5), play(manager, 5))


def test_loading_leaves_the_global_generators_alone(build):
    manager = build(partial(WalkEnv, "global"))
    play(manager, 5)
    before = np.random.get_state()
    reloaded(build, manager, partial(WalkEnv, "global"))
    np.testing.assert_equal(np.random.get_state(), before)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (partial(WalkEnv, "entropy"), "another observation"),
        (lambda: Opaque(TimeLimit(SavingWalkEnv(), 4)), "another observation"),
        (lambda: TransformReward(WalkEnv(), lambda _: np.random.default_rng().random()), "other rewards"),
    ],
)
def test_an_env_that_cannot_be_restored_starts_a_new_episode_and_says_so(build, kind, env, reason):
    manager = build(WalkEnv, env, kind=kind)
    used = {ids[1] for _, ids, _ in play(manager, 6)}
    other = reloaded(build, manager, WalkEnv, env, kind=kind)
    assert len(other.inexact) == 1 and other.inexact[0].startswith("Env 1 was reset") and reason in other.inexact[0]
    assert other.episode_steps.tolist() == [6, 0]
    assert other.episode_ids[0] == 0 and other.episode_ids[1] > max(used)
    assert other.observations[0] == manager.observations[0]


def test_the_action_log_takes_a_byte_a_step_and_is_bounded(build, monkeypatch):
    monkeypatch.setattr("ding_like.envs.core.action_log.ACTION_LOG_BYTES", 10)
    manager = build(WalkEnv)
    play(manager, 10)
    assert manager.state_dict()["envs"][0]["actions"].nbytes == 10
    assert reloaded(build, manager, WalkEnv).inexact == []
    play(manager, 50)
    assert len(manager._slots[0].log.to_array()) == 10
    assert "kept for a replay" in reloaded(build, manager, WalkEnv).inexact[0]


def test_another_count_or_space_is_refused(build):
    manager = build(CounterEnv)
    with pytest.raises(CheckpointError, match="holds 1 envs, but there are now 2"):
        reloaded(build, manager, CounterEnv, CounterEnv)
    with pytest.raises(CheckpointError, match="observation_space"):
        reloaded(build, manager, WalkEnv)
    with pytest.raises(CheckpointError, match="action_space"):
        reloaded(build, manager, partial(CounterEnv, action_space=Discrete(3)))


def test_the_own_state_of_a_ding_env_wrapper_subclass_does_not_lose_the_env_inside(build):
    class Counting(DingEnvWrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            timestep = super().step(action)
            return timestep._replace(info={**timestep.info, "steps": self.steps})

        def state_dict(self):
            return {"steps": self.steps}

        def load_state_dict(self, state):
            self.steps = state["steps"]

    env_fn = partial(Counting, cfg={"env_id": "CartPole-v1", "kwargs": {"max_episode_steps": 5}})
    manager = build(env_fn)
    play(manager, 7)
    np.testing.assert_equal(play(reloaded(build, manager, env_fn), 7), play(manager, 7))
