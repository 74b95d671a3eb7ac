from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from ding_like.envs import BaseEnvManager, BaseEnvManagerV2, DingEnvWrapper, SubprocessEnvManagerV2
from ding_like.utils import ConfigError, EnvError
from ding_like.utils.tree import tree_leaves
from tests.envs.support import play
from tests.envs.toy_envs import CounterEnv, OldGymEnv, OldStyleGymnasiumEnv, WalkEnv

cartpole = partial(gymnasium.make, "CartPole-v1")


@pytest.mark.parametrize("nested", [False, True])
def test_final_observations_are_true_though_the_env_rewrites_one_array(build, kind, nested):
    rows = play(build(lambda: CounterEnv(3, nested=nested), kind=kind), 6)
    pairs = [(tree_leaves(obs)[0].item(), tree_leaves(step.next_obs)[0].item()) for obs, _, step in rows]
    assert pairs == [(0, 1), (1, 2), (2, 3)] * 2
    assert rows[2][2].episodes == [(0, 3.0, 3, {"count": 3})]


@pytest.mark.parametrize(("ending", "flags"), [("terminated", (1, 0)), ("truncated", (0, 1)), ("both", (1, 1))])
def test_the_two_endings_stay_apart(build, ending, flags):
    steps = [step for *_, step in play(build(lambda: CounterEnv(2, ending)), 2)]
    assert [(step.terminated[0], step.truncated[0]) for step in steps] == [(0, 0), flags]


def test_one_envs_end_never_resets_another(build, kind):
    manager = build(lambda: CounterEnv(2), lambda: CounterEnv(3), kind=kind)
    rows = play(manager, 7)
    assert [episode[:2] for *_, step in rows for episode in step.episodes] == [(0, 2), (1, 3), (0, 2), (0, 2), (1, 3)]
    assert [ids.tolist() for _, ids, _ in rows] == [[0, 1], [0, 1], [2, 1], [2, 3], [4, 3], [4, 3], [5, 6]]
    assert (manager.episode_steps.tolist(), manager.episode_steps.dtype) == ([1, 1], np.int32)


def test_a_frame_stack_ends_whole_and_starts_clean(build):
    manager = build(lambda: FrameStackObservation(CounterEnv(4), 3, padding_type="zero"))
    manager.env_ref.unwrapped.observe = manager.env_ref.unwrapped.count.copy  # The wrapper keeps what it is given.
    manager.reset()
    assert play(manager, 4)[-1][2].next_obs.ravel().tolist() == [2, 3, 4]
    assert manager.observations.ravel().tolist() == [0, 0, 0]


def test_rewards_of_any_type_form_a_flat_float_vector(build):
    steps = [step for *_, step in play(build(lambda: CounterEnv(4, rewards=(0, 0.5, np.array([0.25]), 1e-10))), 4)]
    assert [step.reward.tolist() for step in steps[:3]] == [[0], [0.5], [0.25]]
    assert steps[0].reward.dtype == np.float32
    assert steps[3].episodes[0].return_ == 0.75 + 1e-10  # A float32 sum would lose the last reward.


@pytest.mark.parametrize("space", [Discrete(3, start=-1), Box(0.1, 0.7, (2, 2), np.float64)])
def test_the_env_gets_actions_inside_its_space(build, space):
    manager = build(lambda: CounterEnv(action_space=space))
    play(manager, 20)
    assert len(manager.env_ref.actions) == 20 and all(map(space.contains, manager.env_ref.actions))


def test_inactive_envs_stand_still_and_cut_ends_an_episode(build, kind):
    manager = build(CounterEnv, CounterEnv, kind=kind)
    play(manager, 1)
    step = manager.advance(np.zeros(2, np.int64), active=np.array([False, True]))
    assert (step.next_obs.ravel().tolist(), step.reward.tolist()) == ([1, 2], [0, 1])
    assert manager.cut(1) == (1, 2.0, 2, {})
    assert (manager.observations.ravel().tolist(), manager.episode_ids.tolist()) == ([1, 0], [0, 2])
    assert step.next_obs.ravel().tolist() == [1, 2]


def test_seeds_repeat_and_share_nothing(build):
    def starts(seed):
        manager = build(WalkEnv, WalkEnv, seed=seed)
        first = manager.observations
        manager.reset()
        return [*first.ravel(), *manager.observations.ravel()]

    assert starts(0) == starts(np.int64(0))
    assert len({*starts(0), *starts(1)}) == 8  # With seed + index, runs 0 and 1 would share an env.
    assert starts([5, 6])[1] == starts({0: 6, 1: 7})[0]
    with pytest.raises(ConfigError, match="or 2 of them"):
        starts([1, 2, 3])


def test_restart_replays_distinct_episodes_and_a_static_seed_repeats_one(build):
    manager = build(lambda: CounterEnv(1), launch=False)
    for _ in range(2):
        manager.restart()
        play(manager, 2)
    seeds = manager.env_ref.seeds
    assert seeds[:3] == seeds[3:] and len(set(seeds)) == 3
    assert manager.episode_ids.tolist() == [5]
    manager.seed(0, dynamic_seed=False)
    play(manager, 2)
    assert seeds[6:] == [seeds[0]] * 2


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_workers_give_identical_transitions(build, name):
    env_fn = [partial(gymnasium.make, name, max_episode_steps=15)] * 2
    np.testing.assert_equal(play(build(*env_fn), 40), play(build(*env_fn, kind=SubprocessEnvManagerV2), 40))


class PassThrough(gymnasium.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)


@pytest.mark.parametrize("timeout", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        OldGymEnv,
        OldStyleGymnasiumEnv,
        lambda timeout: TimeLimit(OldStyleGymnasiumEnv(timeout), 10),
        lambda timeout: PassThrough(OldStyleGymnasiumEnv(timeout)),
        lambda timeout: DingEnvWrapper(OldGymEnv(timeout)),
    ],
)
def test_old_envs_are_seeded_and_their_time_limits_truncate(build, make, timeout):
    rows = play(build(partial(make, timeout)), 4)
    np.testing.assert_equal(rows, play(build(partial(make, timeout)), 4))
    last = rows[2][2]
    assert (last.terminated[0], last.truncated[0], last.episodes[0].return_) == (not timeout, timeout, 3)
    assert rows[3][0] != rows[0][0]


def test_spaces_and_the_time_limit_are_known_before_launch(build, kind):
    manager = build(cartpole, kind=kind, launch=False)
    assert (manager.action_space, manager.max_episode_steps, manager.closed) == (Discrete(2), 500, True)
    assert build(CounterEnv, kind=kind, launch=False).max_episode_steps is None
    assert not kind([cartpole]).seeded and manager.seeded
    with pytest.raises(EnvError, match="launch"):
        manager.advance(np.zeros(1, np.int64))


def test_a_probed_env_is_kept_and_closed_once(build):
    env = CounterEnv()
    manager = build(lambda: env, launch=False)
    assert manager.observation_space.shape == (1,)
    manager.launch()
    assert env.closes == 0
    manager.close()
    manager.close()
    assert env.closes == 1


def test_a_random_constructor_follows_the_seed_wherever_it_runs(build):
    def first_rewards(kind):
        manager = kind([lambda: CounterEnv(1, rewards=(np.random.rand(),))] * 2)
        assert manager.observation_space.shape == (1,)  # Builds the first env before the seed is known.
        manager.seed(3)
        manager.launch()
        rewards = play(manager, 1)[0][2].reward.tolist()
        manager.close()
        return rewards

    assert first_rewards(BaseEnvManagerV2) == first_rewards(SubprocessEnvManagerV2)
    assert len(set(first_rewards(BaseEnvManagerV2))) == 2


def test_misuse_is_refused(build):
    shared = CounterEnv()
    with pytest.raises(EnvError, match=r"Env 1.*same object as env 0"):
        build(lambda: shared, lambda: shared)
    with pytest.raises(EnvError, match=r"Env 1.*All envs must agree"):
        build(CounterEnv, cartpole)
    with pytest.raises(ConfigError, match="list of one or more callables"):
        BaseEnvManagerV2([shared])
    with pytest.raises(ConfigError, match="is not an env"):
        build(lambda: CounterEnv)
    with pytest.raises(ConfigError, match="Did you mean 'step_timeout'"):
        build(CounterEnv, step_timout=1)
    with pytest.raises(ConfigError, match=r"env\.manager\.step_timeout is -1"):
        build(CounterEnv, step_timeout=-1)
    with pytest.raises(ValueError, match="each of the 1 envs"):
        build(CounterEnv).advance(np.zeros(2, np.int64))


def test_v2_records_follow_di_engine(build, kind):
    env_fn = [lambda length=length: CounterEnv(length, "truncated", nested=True) for length in (1, 2)]
    manager = build(*env_fn, kind=kind, episode_num=1, max_retry=1, shared_memory=False)
    assert manager.ready_obs.count.shape == (2, 1)
    first, second = manager.step([np.array([1]), 0])
    assert (first.env_id, first.done, first.obs.count.tolist(), first.reward.tolist()) == (0, True, [1], [1])
    assert first.info == {"count": 1, "eval_episode_return": 1, "TimeLimit.truncated": True}
    assert (second.done, second.info) == (False, {"count": 1})
    assert (manager.ready_obs_id, manager.done) == ([1], False)
    assert [record.env_id for record in manager.step(manager.random_action())] == [1]
    assert manager.done
    manager.reset({1: {"start": 1}})
    assert (manager.ready_obs_id, manager.ready_obs.count.tolist()) == ([1], [[1]])


def test_the_older_manager_uses_dicts_and_the_envs_own_scale(build):
    manager = build(*[lambda: CounterEnv(action_space=Box(0, 10, (1,)))] * 2, kind=BaseEnvManager)
    obs, _, done, _ = manager.step({0: [7.0]})[0]
    assert (obs.tolist(), done, manager.env_ref.actions) == ([1], False, [7])
    obs[0] = manager.ready_obs[0][0] = 99
    assert {index: obs.tolist() for index, obs in manager.ready_obs.items()} == {0: [1], 1: [0]}
    with pytest.raises(ValueError, match="does not fit"):
        manager.step({0: [1, 2]})
