import sys
from functools import partial
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList, NormalizeObservation, RecordEpisodeStatistics

from ding_like.envs import VectorEnvManager, as_env_manager, create_env_manager
from ding_like.envs.factory import probe_spaces
from ding_like.rollout import evaluate
from ding_like.utils import ConfigError, EnvError
from ding_like.utils.storage import load_file, save_file
from tests.envs.support import play
from tests.envs.toy_batches import VectorCounter
from tests.envs.toy_envs import CounterEnv, FaultyEnv, SavingWalkEnv, WalkEnv

COUNTER = "tests.envs.toy_batches:VectorCounter"
modes = pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])


@pytest.fixture
def manage():
    """Builds a seeded manager from a vector env or a config, and closes it after the test."""
    managers = []

    def manage(source, seed=0, launch=True, role="collector"):
        managers.append(create_env_manager(source, role) if isinstance(source, dict) else as_env_manager(source))
        managers[-1].seed(seed)
        if launch:
            managers[-1].launch()
        return managers[-1]

    yield manage
    for manager in managers:
        manager.close()


def config(env_id, kind="base", count=2, **kwargs):
    numbers = {"collector_env_num": count, "evaluator_env_num": count}
    return {"env_id": env_id, "kwargs": kwargs, "manager": {"type": kind}, **numbers}


def reloaded(manage, manager, source):
    save_file("envs", "test", 1, manager.state_dict())
    other = manage(source, seed=999, launch=False)
    other.load_state_dict(load_file("envs", "test", 1))
    return other


def pairs(rows, env):
    return [(int(obs[env, 0]), int(step.next_obs[env, 0])) for obs, _, step in rows]


def assert_counts(rows):
    """Six steps of counters of lengths 2 and 3."""
    assert (pairs(rows, 0), pairs(rows, 1)) == ([(0, 1), (1, 2)] * 3, [(0, 1), (1, 2), (2, 3)] * 2)
    ended = [episode[:3] for *_, step in rows for episode in step.episodes]
    assert ended == [(0, 2, 2), (1, 3, 3), (0, 2, 2), (0, 2, 2), (1, 3, 3)]
    assert [ids.tolist() for _, ids, _ in rows] == [[0, 1], [0, 1], [2, 1], [2, 3], [4, 3], [4, 3]]


@modes
def test_no_mode_gives_a_dummy_row(manage, mode):
    assert_counts(play(manage(VectorCounter(2, mode)), 6))
    rows = play(manage(SyncVectorEnv([partial(CounterEnv, 2), CounterEnv], copy=False, autoreset_mode=mode)), 6)
    assert_counts(rows)
    assert rows[2][2].episodes[0].info == {"count": 3}


@pytest.mark.quick_cases(3)
@modes
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (SyncVectorEnv, "Pendulum-v1"),
        (AsyncVectorEnv, "CartPole-v1"),
        (lambda *args, **kwargs: DictInfoToList(SyncVectorEnv(*args, **kwargs)), "Blackjack-v1"),
    ],
)
def test_gymnasiums_vectors_give_the_transitions_of_the_plain_manager_and_resume(manage, build, mode, make, name):
    env_fn = [partial(gymnasium.make, name, max_episode_steps=limit) for limit in (11, 17, 23)]
    manager, plain = manage(make(env_fn, autoreset_mode=mode)), build(*env_fn)
    np.testing.assert_equal(play(manager, 40), play(plain, 40))
    other = reloaded(manage, manager, make(env_fn, autoreset_mode=mode))
    other = reloaded(manage, other, make(env_fn, autoreset_mode=mode))
    np.testing.assert_equal(play(other, 30), play(plain, 30))
    assert (other.inexact, other.max_episode_steps) == ([], 23)


def assert_cartpole_rows_are_real(rows):
    for (obs, _, step), (following, *_) in pairwise(rows):
        done = step.terminated | step.truncated
        assert (step.reward == 1).all()  # A dummy row pays 0.
        np.testing.assert_allclose(step.next_obs[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)
        assert (following[~done] == step.next_obs[~done]).all() and (np.abs(following[done]) <= 0.05).all()
    assert sum(len(step.episodes) for *_, step in rows) >= 6


def test_the_numpy_cartpole_is_reset_env_by_env_also_under_a_wrapper(manage):
    rows = play(manage(RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 4))), 80)
    assert_cartpole_rows_are_real(rows)
    np.testing.assert_equal(rows[-1][0], play(manage(config("CartPole-v1", "vector", 4)), 80)[-1][0])


def test_gymnasiums_episode_statistics_survive_masked_resets(manage):
    rows = play(manage(RecordEpisodeStatistics(SyncVectorEnv([partial(CounterEnv, 2), CounterEnv]))), 6)
    assert [episode.info["episode"]["l"] for *_, step in rows for episode in step.episodes] == [2, 3, 2, 2, 3]


def test_an_env_that_ignores_masks_is_split_or_refused_unless_it_needs_none(manage, caplog):
    rows = play(manage(config(COUNTER, masks=False, length=3)), 6)
    assert pairs(rows, 0) == pairs(rows, 1) == [(0, 1), (1, 2), (2, 3)] * 2
    assert rows[0][0][0] != rows[0][0][1] and "2 copies of size 1" in caplog.text
    assert_counts(play(manage(VectorCounter(2, "SameStep", masks=False)), 6))
    assert pairs(play(manage(VectorCounter(2, masks=False, gap=0)), 4), 1) == [(0, 1), (1, 2)] * 2
    for env in (VectorCounter(2, masks=False), NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2))):
        with pytest.raises(EnvError, match=r"cannot reset some of its envs.*factory that takes num_envs"):
            play(manage(env), 60)


@modes
def test_evaluation_plays_each_envs_share_and_the_same_episodes(manage, mode):
    manager = manage(VectorCounter(3, mode), launch=False)
    seen = []

    def act(obs):
        seen.append(obs)
        return {"action": np.zeros(3, np.int64)}

    for _ in range(2):
        episodes = evaluate(manager, act, 5, 100, 0).episodes
        assert [episode[:2] for episode in episodes] == [(0, 2), (1, 3), (0, 2), (2, 4), (1, 3)]
    np.testing.assert_equal(seen[:6], seen[6:])
    assert (seen[4][0] == seen[5][0]).all()
    with pytest.raises(ValueError, match=r"Envs \[0, 2\] of a vector env were inactive"):
        play(manager, 1)
    result = evaluate(manager, act, 3, 3, 0)
    assert (result.returns.tolist(), result.cut) == ([2, 3, 3], 1)


@pytest.mark.parametrize(
    "source",
    [
        lambda: config("CartPole-v1", "vector", 3),
        lambda: config(COUNTER, mode="SameStep"),
        lambda: config(COUNTER, masks=False, length=7),
        lambda: SyncVectorEnv([lambda: TimeLimit(SavingWalkEnv(), 7), lambda: TimeLimit(SavingWalkEnv(), 9)]),
    ],
)
def test_a_resume_is_exact(manage, source):
    manager = manage(source())
    play(manager, 31)
    other = reloaded(manage, reloaded(manage, manager, source()), source())
    np.testing.assert_equal(play(other, 30), play(manager, 30))
    assert other.inexact == []


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lambda: SyncVectorEnv([WalkEnv, partial(WalkEnv, "entropy")]), "another observation"),
        (lambda: VectorCounter(2, length=50), "too many to keep"),
    ],
)
def test_an_env_that_cannot_be_restored_begins_new_episodes_and_says_so(manage, monkeypatch, source, reason):
    monkeypatch.setattr("ding_like.envs.vector.replay.MAX_RUN_REPLAY", 10)
    manager = manage(source())
    first = play(manager, 6)[0][0]
    other = reloaded(manage, manager, source())
    assert len(other.inexact) == 1 and reason in other.inexact[0]
    assert (other.episode_ids.tolist(), other.episode_steps.tolist()) == ([2, 3], [0, 0])
    assert other.observations[0] != first[0]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("nan_obs", r"Env 1, at step 7 \(step 2 of its episode\), .*obs holds NaN"),
        ("nan_reward", r"Env 1, at step 7 \(step 2 of its episode\), .*reward: NaN"),
        ("raise", "The vector env, at step 7, raised ZeroDivisionError"),
        ("hang", "The vector env, at step 7, hung"),
    ],
)
def test_a_fault_is_named_and_closes_the_env(manage, fault, words):
    env = SyncVectorEnv([CounterEnv, partial(FaultyEnv, fault, 7)])
    with pytest.raises(EnvError, match=words):
        play(manage(VectorEnvManager(env, cfg={"step_timeout": 0.4})), 8)
    assert env.envs[0].closes == 1


def test_misuse_is_refused(manage, build, monkeypatch):
    plain = build(CounterEnv)
    assert as_env_manager(plain) is plain
    for module in ("envpool", "ale_py"):
        monkeypatch.setitem(sys.modules, module, None)
    for source, words in [
        (config("CartPole-v1", "envpool"), r"ding_like\[envpool\]"),
        (config("ALE/Absent-v5", "vector"), r"ding_like\[atari\]"),
        (config("CartPole-v1", "vector", num_envs=3), "set env.collector_env_num"),
        (config("CartPole-v1", "vector", gravity=3), "refuses env.kwargs"),
        (config(COUNTER, lenght=3), "Did you mean 'length'"),
        (config(COUNTER, "subprocess"), "Set that to vector"),
        (config("tests.envs.toy_envs:CounterEnv", "vector"), "takes num_envs"),
        (VectorEnvManager(lambda num_envs: CounterEnv(), 2), "is not a vector env"),
        (VectorEnvManager(lambda num_envs: VectorCounter(3), 2), "holds 3 envs, not 2"),
    ]:
        with pytest.raises(ConfigError, match=words):
            manage(source)
    unshared = AsyncVectorEnv([CounterEnv] * 2, shared_memory=False)
    with pytest.raises(ConfigError, match="shared_memory=True"):
        manage(unshared)
    unshared.close()


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.slow
def test_envpool(manage):
    envpool = pytest.importorskip("envpool", reason='needs pip install "ding_like[envpool]"')
    cfg = config("CartPole-v1", "envpool", 4)
    manager = manage(cfg)
    rows = play(manager, 80)
    assert_cartpole_rows_are_real(rows)
    assert all(episode.length == episode.info["elapsed_step"] for *_, step in rows for episode in step.episodes)
    assert (manager.max_episode_steps, probe_spaces(cfg)[1].n) == (500, 2)
    other = reloaded(manage, manager, cfg)
    np.testing.assert_equal(play(other, 30), play(manager, 30))
    manager.restart()
    assert (manager.observations == rows[0][0]).all() and other.inexact == []
    assert not np.isin(manage(cfg, seed=1).observations, rows[0][0]).any()

    bare = partial(envpool.make_gymnasium, "CartPole-v1", num_envs=4)
    manager = manage(bare())
    assert_cartpole_rows_are_real(play(manager, 80))
    np.testing.assert_equal(play(reloaded(manage, manager, bare()), 30), play(manager, 30))
    with pytest.raises(ConfigError, match="Leave batch_size out"):
        manage(bare(batch_size=2))
    with pytest.raises(ConfigError, match="Did you mean 'CartPole-v1'"):
        manage(config("Cartpole-v1", "envpool"))


@pytest.mark.slow
def test_ale_gives_the_same_real_rows_in_both_its_modes_and_resumes(manage):
    pytest.importorskip("ale_py", reason='needs pip install "ding_like[atari]"')
    cfg = partial(config, "ALE/Breakout-v5", "vector", episodic_life=True, img_height=16, img_width=16)
    manager, same_step = manage(cfg()), manage(cfg(autoreset_mode="SameStep"))
    rows = play(manager, 90)
    np.testing.assert_equal([step[:4] for *_, step in rows], [step[:4] for *_, step in play(same_step, 90)])
    assert any(len(step.episodes) == 1 for *_, step in rows)
    # A real step shifts the stack of frames by one, which a dummy step would not.
    assert all((step.next_obs[:, :-1] == obs[:, 1:]).all() for obs, _, step in rows)
    other = reloaded(manage, manager, cfg())
    np.testing.assert_equal([step[:4] for *_, step in play(other, 40)], [step[:4] for *_, step in play(manager, 40)])
    assert other.inexact == []
    scored = manage(cfg(count=1), launch=False, role="evaluator").env_ref.spec.kwargs
    assert scored["reward_clipping"] is False and scored["episodic_life"] is False
