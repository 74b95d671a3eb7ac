import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.fx.experimental.proxy_tensor import make_fx

from ding_like.envs import BatchedEnvManager, create_env_manager, make_env
from ding_like.envs.factory import probe_spaces
from ding_like.spaces import action_spec
from ding_like.utils import CheckpointError, ConfigError, EnvError
from ding_like.utils.storage import load_file, save_file
from ding_like.utils.tree import tree_map
from dizoo.classic_control import BatchedAcrobot, BatchedCartPole, BatchedMountainCar, BatchedPendulum
from tests.envs.support import play
from tests.envs.toy_batches import BatchedCounter
from tests.envs.toy_envs import CounterEnv

COUNTER = "tests.envs.toy_batches:BatchedCounter"
backends = pytest.mark.parametrize("backend", ["numpy", "torch"])


def launched(env, count=2, seed=0, **seeding):
    manager = BatchedEnvManager(env, count)
    manager.seed(seed, **seeding)
    manager.launch()
    return manager


@backends
def test_episodes_end_apart_with_true_final_observations(backend):
    manager = launched(BatchedCounter(backend))
    rows = play(manager, 7)
    pairs = [(obs["count"][1], step.next_obs["count"][1]) for obs, _, step in rows[:6]]
    assert pairs == [(0, 1), (1, 2), (2, 3)] * 2
    assert [ids.tolist() for _, ids, _ in rows] == [[0, 1], [0, 1], [2, 1], [2, 3], [4, 3], [4, 3], [5, 6]]
    assert rows[2][2].episodes == [(1, sum(step.reward[1] for *_, step in rows[:3]), 3, {})]
    assert {reward for *_, step in rows for reward in step.reward} == {1, 2, 3}  # The space starts at 1.
    assert (manager.episode_steps.tolist(), manager.episode_steps.dtype) == ([1, 1], np.int32)


@backends
def test_a_time_limit_truncates_and_may_coincide_with_termination(backend):
    cfg = {"env_id": COUNTER, "kwargs": {"backend": backend, "max_episode_steps": 2}, "collector_env_num": 2}
    manager = create_env_manager(cfg, "collector")
    manager.launch()
    step = play(manager, 2)[1][2]
    assert (step.terminated.tolist(), step.truncated.tolist()) == ([True, False], [True, True])
    assert manager.observations["count"].tolist() == [0, 0] and manager.max_episode_steps == 2


@backends
@pytest.mark.parametrize("space", [Box(np.float32([0, -2]), np.float32([10, 6])), Box(-3, 4, (2, 1), np.int32)])
def test_box_actions_are_scaled_as_for_other_envs(backend, space):
    actions = np.float32([[0, -1], [0, 0.1], [0, 1], [0, 7]])
    reward = launched(BatchedCounter(backend, action_space=space), 4).advance(actions).reward
    assert reward.tolist() == action_spec(space).scale(actions).reshape(4, -1)[:, -1].tolist()
    assert reward[[0, 2, 3]].tolist() == [space.low.flat[-1], space.high.flat[-1], space.high.flat[-1]]


@backends
def test_inactive_envs_stand_still_and_cut_ends_an_episode(backend):
    manager = launched(BatchedCounter(backend))
    manager.advance(np.array([0, 2]))
    step = manager.advance(np.array([0, 2]), active=np.array([False, True]))
    assert (step.next_obs["count"].tolist(), step.reward.tolist(), step.episodes) == ([1, 2], [0, 3], [])
    assert manager.cut(1) == (1, 6.0, 2, {})
    assert (manager.observations["count"].tolist(), manager.episode_ids.tolist()) == ([1, 0], [0, 2])
    assert manager.advance(np.array([1, 0])).episodes == [(0, 3.0, 2, {})]


def test_seeds_repeat_and_restart_replays():
    def starts(manager):
        return [obs["noise"][0, 0] for obs, *_ in play(manager, 6)[::2]]

    manager = launched(BatchedCounter())
    first = starts(manager)
    manager.restart()
    assert starts(manager) == first == starts(launched(BatchedCounter("torch")))
    assert len({*first, *starts(launched(BatchedCounter(), seed=1))}) == 6
    assert starts(launched(BatchedCounter(), dynamic_seed=False)) == first[:1] * 3


@backends
def test_a_resume_is_exact(backend):
    manager, other = launched(BatchedCounter(backend), 3), BatchedEnvManager(BatchedCounter(backend), 3)
    play(manager, 5)
    save_file("envs", "test", 1, manager.state_dict())
    other.load_state_dict(load_file("envs", "test", 1))
    np.testing.assert_equal(play(other, 9), play(manager, 9))
    other.restart(), manager.restart()
    np.testing.assert_equal(play(other, 3), play(manager, 3))
    assert other.inexact == []


def test_a_snapshot_of_other_envs_is_refused(build):
    with pytest.raises(CheckpointError, match="holds 2 envs, but there are now 3"):
        launched(BatchedCounter(), 3).load_state_dict(launched(BatchedCounter()).state_dict())
    with pytest.raises(CheckpointError, match="from batched envs, but these are single"):
        build(CounterEnv).load_state_dict(launched(BatchedCounter()).state_dict())


def run_on_device(manager, step, actions):
    carry, outcomes = manager.carry, []
    for action, noise in zip(actions, manager.draw_noise(len(actions)), strict=True):
        carry, outcome = step(carry, torch.from_numpy(action), torch.from_numpy(noise))
        outcomes.append(outcome)
    outcomes = tree_map(lambda *leaves: torch.stack(leaves), *outcomes)
    return outcomes, manager.commit(carry, outcomes)


@pytest.mark.parametrize("env", [BatchedCartPole(), BatchedPendulum(), BatchedCounter("torch")])
def test_a_traced_step_with_one_draw_of_noise_and_one_commit_equals_advancing(env):
    env.max_episode_steps = 15
    stepped, traced = launched(env, 3), launched(env, 3)
    rng = np.random.default_rng(0)
    actions = [traced.action_layout.sample(rng, 3) for _ in range(40)]
    example = traced.carry, torch.from_numpy(actions[0]), torch.zeros(3, traced.pure_step.noise_size)
    graph = make_fx(lambda *args: traced.pure_step(*args))(*tree_map(torch.clone, dict(enumerate(example))).values())
    outcomes, ledger = run_on_device(traced, graph, actions)
    rows = play(stepped, 40)
    for time, (_, ids, step) in enumerate(rows):
        ours = [tree_map(lambda leaf, time=time: leaf[time].numpy(), outcomes[key]) for key in step._fields[:4]]
        np.testing.assert_equal([*ours, ledger.episode_ids[time]], [*step[:4], ids])
    ended = [(time, *episode[:3]) for time, (*_, step) in enumerate(rows) for episode in step.episodes]
    assert list(zip(*ledger[2:], strict=True)) == ended and len(ended) >= 6
    assert ledger.episode_steps[:2, 0].tolist() == [0, 1]
    np.testing.assert_equal(play(traced, 20), play(stepped, 20))


@pytest.mark.parametrize("env", [BatchedCartPole(), BatchedPendulum(), BatchedAcrobot(), BatchedMountainCar()])
def test_the_step_follows_the_device_and_reads_no_values(env):
    manager = launched(env).to("meta")  # Tensors there have shapes but no values.
    action = manager.pure_step.array(manager.action_layout.sample(np.random.default_rng(0), 2))
    carry, outcome = manager.pure_step(manager.carry, action, manager.pure_step.array(manager.draw_noise(1)[0]))
    assert {leaf.device.type for leaf in (*carry.values(), *outcome.values())} == {"meta"}


# For each type: Gymnasium's id, how env 0 acts to reach the edges of the rules, and whether its states show it did.
CLASSICS = {
    # It keeps its pole up and leans, so that it runs off the track.
    "batched_cartpole": ("CartPole-v1", lambda s: s[2] + 0.3 * s[3] > 0.05, lambda low, high: high[0] > 2.4),
    "batched_pendulum": ("Pendulum-v1", lambda s: np.sign(s[1]), lambda low, high: max(-low[2], high[2]) == 8),
    "batched_acrobot": ("Acrobot-v1", lambda s: 2 * (s[3] > 0), lambda low, high: low[0] < 0 and low[2] < -0.99),
    # It hits the wall on its way to the flag.
    "batched_mountain_car": (
        "MountainCar-v0",
        lambda s: 2 * (s[1] > 0),
        lambda low, high: low[0] < -1.19 < 0.5 < high[0],
    ),
}


def step_in_gymnasium(env, state, action):
    env.reset()
    env.unwrapped.state = state
    return env.step(action)[:3]


@pytest.mark.parametrize("kind", CLASSICS)
def test_dizoo_follows_gymnasium_step_for_step(kind):
    manager = create_env_manager({"type": kind, "collector_env_num": 4}, "collector")
    manager.seed(0)
    manager.launch()
    name, drive, reached_the_edges = CLASSICS[kind]
    theirs = gymnasium.make(name)
    assert probe_spaces({"type": kind}) == (theirs.observation_space, theirs.action_space)
    assert manager.max_episode_steps == theirs.spec.max_episode_steps
    rng, ends, seen = np.random.default_rng(0), 0, []
    for _ in range(400):
        states, actions = manager.carry["state"].double().numpy(), manager.action_layout.sample(rng, 4)
        actions[0] = drive(states[0])
        step = manager.advance(actions)
        for index, action in enumerate(manager.action_layout.to_env(actions)):
            obs, reward, terminated = step_in_gymnasium(theirs, states[index], action)
            np.testing.assert_allclose([*step.next_obs[index], step.reward[index]], [*obs, reward], atol=1e-5)
            assert step.terminated[index] == terminated
        ends += len(step.episodes)
        seen.append(step.next_obs[0])
    assert ends >= 3 and reached_the_edges(np.min(seen, 0), np.max(seen, 0))


@pytest.mark.parametrize(
    ("env", "name", "kwargs", "reach"),
    [
        (BatchedAcrobot, "Acrobot-v1", {}, ([-np.pi, -np.pi, -12.5, -20], [np.pi, np.pi, 12.5, 20])),
        (BatchedMountainCar, "MountainCar-v0", {"goal_velocity": 0.03}, ([-1.2, -0.07], [0.6, 0.07])),
    ],
)
def test_dizoo_follows_gymnasium_from_any_state_and_clips_as_it_does(env, name, kwargs, reach):
    rng, ours, theirs = np.random.default_rng(0), env(**kwargs), gymnasium.make(name, **kwargs)
    states, actions = rng.uniform(*reach, (300, len(reach[0]))).astype(np.float32), rng.integers(3, size=300)
    states, actions = torch.from_numpy(states), torch.from_numpy(actions)
    moved, rewards, terminated = ours.transition(states, actions, None)
    steps = [step_in_gymnasium(theirs, *pair) for pair in zip(states.double().numpy(), actions.tolist(), strict=True)]
    obs, their_rewards, their_ends = map(np.array, zip(*steps, strict=True))
    np.testing.assert_allclose(ours.observe(moved), obs, atol=1e-3 * obs.std())
    assert (rewards.tolist(), terminated.tolist()) == (their_rewards.tolist(), their_ends.tolist())
    assert their_ends.any() and (np.abs(obs[:, -1]) == theirs.observation_space.high[-1]).any()


@pytest.mark.parametrize(
    ("env", "low", "high"),
    [
        (BatchedCartPole(), [-0.05] * 4, [0.05] * 4),
        (BatchedPendulum(), [-np.pi, -1], [np.pi, 1]),
        (BatchedAcrobot(), [-0.1] * 4, [0.1] * 4),
        (BatchedMountainCar(), [-0.6, 0], [-0.4, 0]),
    ],
)
def test_dizoo_starts_span_gymnasiums_ranges(env, low, high):
    states = launched(env, 2000).carry["state"].numpy()
    np.testing.assert_allclose([states.min(0), states.max(0)], [low, high], rtol=0.01)


def test_a_gymnasium_id_means_gymnasiums_own_env():
    for name, *_ in CLASSICS.values():
        assert not isinstance(create_env_manager({"env_id": name}, "collector"), BatchedEnvManager)


def spoiled(change):
    """A counter whose transition's results go through `change`."""

    class Spoiled(BatchedCounter):
        def transition(self, state, action, noise):
            return change(state, *super().transition(state, action, noise))

    return Spoiled("torch", length=9)


def poison(state, value):
    return torch.where((state["count"] == 7) & (torch.arange(2) == 1), value, 0)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _, s, r, t: (s, r + poison(s, torch.nan), t), "reward: NaN"),
        (lambda _, s, r, t: ({**s, "last": s["last"] + poison(s, torch.inf)[:, None]}, r, t), "obs.noise holds inf"),
        (lambda _, s, r, t: ({**s, "count": s["count"] + poison(s, 100)}, r, t), "obs.count holds 107, which is out"),
    ],
)
def test_an_invalid_value_is_named_by_env_step_and_field(change, words, on_device):
    manager = launched(spoiled(change))
    with pytest.raises(EnvError, match=rf"Env 1, at step 7 \(step 7 of its episode\), .*{words}"):
        run_on_device(manager, manager.pure_step, np.zeros((8, 2), np.int64)) if on_device else play(manager, 8)
    with pytest.raises(EnvError, match="closed after a fault"):
        manager.state_dict()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _, s, r, t: (s, r[:, None], t), r"reward: it has shape \(2, 1\), but must have \(2,\)"),
        (lambda _, s, r, t: (s, r, t.numpy()), "terminated: it is a ndarray, but its backend is 'torch'"),
        (lambda _, s, r, t: ({"count": s["count"]}, r, t), "state: it has the entries"),
        (lambda _, s, r, t: ({**s, "count": s["count"] / 2}, r, t), "state.count: it is torch.float32"),
        (lambda _, s, r, t: (s, r, t, t), "no .state, reward, terminated."),
        (lambda old, s, r, t: ({**s, "count": old["count"].add_(1)}, r, t), "changed the state that it was given"),
        (lambda _, s, r, t: (s, torch.rand(2), t), "two results for the same arguments"),
        (lambda *_: 1 / 0, "raised ZeroDivisionError.*test_batched.py"),
    ],
)
def test_a_broken_env_is_refused_at_launch(change, words):
    with pytest.raises(EnvError, match=f"The batched env, at step 1, .*{words}"):
        launched(spoiled(change))


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"kwargs": {"lenght": 3}}, "Did you mean 'length'"),
        ({"kwargs": {"backend": "jax"}}, "Use 'numpy' or 'torch'"),
        ({"rew_clip": True}, "does not read env.rew_clip"),
        ({"manager": {"type": "subprocess"}}, "Set that to base"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(extra, words):
    with pytest.raises(ConfigError, match=words):
        create_env_manager({"env_id": COUNTER, **extra}, "collector")


def test_a_batched_env_is_not_one_env():
    with pytest.raises(ConfigError, match="Use BatchedEnvManager"):
        make_env({"env_id": COUNTER})


class Bytes(BatchedCounter):
    """Observes int64 for a space of bytes: 255, but `value` in env 1 when its count is `at`."""

    observation_space = Box(0, 255, (2,), np.uint8)

    def __init__(self, backend, value, at):
        super().__init__(backend, length=9)
        self.value, self.at = value, at

    def observe(self, state):
        count = state["count"]
        odd = (count == self.at) & (self.xp.arange(len(count)) == 1)
        return self.xp.stack([count, self.xp.where(odd, self.value, 255)], 1)


def traced_step(manager):
    example = manager.carry, torch.zeros(2, dtype=torch.int64), torch.zeros(2, manager.pure_step.noise_size)
    return make_fx(lambda *args: manager.pure_step(*args))(*tree_map(torch.clone, dict(enumerate(example))).values())


@pytest.mark.parametrize("value", [300, -1])
@pytest.mark.parametrize("how", ["numpy", "torch", "traced"])
def test_an_integer_that_the_space_cannot_store_is_refused(how, value):
    manager = launched(Bytes("numpy" if how == "numpy" else "torch", value, at=3))
    with pytest.raises(EnvError, match=rf"Env 1, at step 3 .*obs holds {value}, which its space's uint8 cannot"):
        run_on_device(manager, traced_step(manager), np.zeros((5, 2), np.int64)) if how == "traced" else play(
            manager, 5
        )


@backends
def test_wide_integers_are_checked_at_launch_and_kept_if_they_fit(backend):
    with pytest.raises(EnvError, match=r"Env 1, .*obs holds 256"):
        launched(Bytes(backend, 256, at=0))
    seen = play(launched(Bytes(backend, 0, at=3)), 3)[-1][-1].next_obs
    assert seen.dtype == np.uint8 and seen.tolist() == [[3, 255], [3, 0]]
