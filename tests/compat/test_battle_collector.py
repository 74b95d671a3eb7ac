"""DI-engine's battle collector."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from easydict import EasyDict

from ding_like.data import DequeBuffer
from ding_like.envs import BaseEnvManager, BaseEnvTimestep, BattleEnvManager, GameManager
from ding_like.league import SERIAL_COLLECTOR_REGISTRY, BattleSampleSerialCollector, ISerialCollector
from ding_like.utils import Batch, ConfigError, EnvError, PipelineError
from tests.league.games import Lives, MaskedByInfo, Uneven, config, first_mover_wins, policy_of


class Counting:
    """Episodes of 3 steps, each of which pays a player its index. The observations are one array, changed in place."""

    def __init__(self, players=3, as_done=bool):
        self.obs, self.as_done = np.zeros((players, 1)), as_done
        self.close = Mock()

    def reset(self):
        self.obs = np.zeros_like(self.obs)
        return self.obs

    def step(self, actions):
        assert len(actions) == len(self.obs)
        self.obs += 1
        done, players = self.obs[0, 0] == 3, range(len(self.obs))
        infos = [{"eval_episode_return": 3 * player} if done else {} for player in players]
        return BaseEnvTimestep(self.obs.copy(), list(players), self.as_done(done), infos)


class Stub:
    def __init__(self, n_sample=None, unroll_len=3, **attributes):
        self.known = {"cfg": EasyDict(collect={"n_sample": n_sample}), "unroll_len": unroll_len}
        self.resets, self.calls, self.fragments = [], [], []
        vars(self).update(attributes)

    def get_attribute(self, name):
        return self.known[name]

    def forward(self, obs, **kwargs):
        self.calls.append((obs, kwargs))
        return {env_id: {"action": torch.tensor([0])} for env_id in obs}

    def process_transition(self, obs, output, timestep):
        return {"obs": np.array(obs), "reward": timestep.reward, "done": timestep.done}

    def get_train_sample(self, transitions):
        self.fragments.append(len(transitions))
        return transitions

    def reset(self, env_ids=None):
        self.resets.append(env_ids)


def collector_of(players=None, envs=2, cfg=None, writer=None, **game):
    players = players or [Stub() for _ in range(3)]
    manager = BattleEnvManager([lambda: Counting(len(players), **game)] * envs)
    return BattleSampleSerialCollector(cfg or {}, manager, players, writer, "run")


def scalars(writer):
    return {tag: (value, step) for (tag, value, step), _ in writer.add_scalar.call_args_list}


@pytest.mark.parametrize("as_done", [bool, np.bool_, lambda done: [done] * 3])
@pytest.mark.parametrize(("drop_extra", "samples"), [(True, 4), (False, 6)])
def test_three_players_get_their_samples_infos_and_statistics(drop_extra, samples, as_done):
    collector = collector_of(writer=(writer := Mock()), as_done=as_done)
    data, infos = collector.collect(4, train_iter=100, drop_extra=drop_extra)
    assert [[row["reward"] for row in own] for own in data] == [[player] * samples for player in range(3)]
    assert collector.envstep == 6 and infos == [[{"eval_episode_return": 3 * player}] * 2 for player in range(3)]
    assert [row["done"] for row in data[2][:3]] == [False, False, True]
    assert data[0][0]["collect_iter"] == 100 and data[0][0]["obs"].dtype == torch.float32
    logged = scalars(writer)
    assert logged["collector_iter/reward2_mean"] == (6, 100) and logged["collector_step/reward2_mean"] == (6, 6)
    counts = {"episode_count": 2, "envstep_count": 6, "avg_envstep_per_episode": 3, "total_episode_count": 2}
    counts |= {"total_envstep_count": 6, "reward1_std": 0, "reward1_max": 3, "reward1_min": 3}
    assert {key: logged[f"collector_iter/{key}"][0] for key in counts} == counts
    assert len(logged) == 2 * (9 + 3 * 4) - 1 and "collector_step/total_envstep_count" not in logged
    assert "reward2_mean 6" in Path("run/log/collector/collector_logger.txt").read_text()


def test_it_is_registered_and_has_its_defaults():
    assert SERIAL_COLLECTOR_REGISTRY.get("sample_1v1") is BattleSampleSerialCollector
    assert issubclass(BattleSampleSerialCollector, ISerialCollector)
    assert BattleSampleSerialCollector.default_config().collect_print_freq == 100


def test_statistics_wait_for_the_interval_and_an_ended_episode_and_survive_a_stopped_clock(monkeypatch):
    monkeypatch.setattr("ding_like.compat.battle_collector.time", Mock(perf_counter=lambda: 0.0))
    collector = collector_of([Stub(unroll_len=1), Stub()], envs=1, writer=(writer := Mock()))
    collector.collect(3, train_iter=99)
    assert not scalars(writer)
    collector.collect(3, train_iter=100)
    assert scalars(writer)["collector_iter/episode_count"] == (2, 100)
    assert scalars(writer)["collector_iter/avg_envstep_per_sec"] == (0, 100)
    collector.collect(1, train_iter=500)
    assert scalars(writer)["collector_iter/episode_count"] == (2, 100)


def test_one_sample_keeps_every_player_and_the_size_is_the_first_policys_by_default(caplog):
    collector = collector_of([Stub(n_sample=2), Stub(n_sample=8)])
    assert [list(map(len, collector.collect(size)[0])) for size in (1, None, 1)] == [[1, 1], [2, 2], [1, 1]]
    assert caplog.text.count("not a multiple of the 2 envs") == 1
    with pytest.raises(RuntimeError, match="No n_sample"):
        collector_of().collect()


def test_a_player_that_does_not_record_still_plays_and_gets_its_infos():
    silent = Stub(collect_data=False, process_transition=None)
    data, infos = collector_of([Stub(), silent]).collect(6, policy_kwargs={"eps": 0.5})
    assert list(map(len, data)) == [6, 0] and list(map(len, infos)) == [2, 2]
    assert [kwargs for _, kwargs in silent.calls] == [{"eps": 0.5}] * 3 and silent.resets == [None, [0], [1]]
    with pytest.raises(PipelineError, match="No policy records"):
        collector_of([silent, silent]).collect(2)


class Staggered(BattleEnvManager):
    """Like an asynchronous manager, it answers for no env at first, and for only one the next time."""

    answers = iter(())

    def step(self, actions):
        return super().step(dict(list(actions.items())[: next(self.answers, None)]))


@pytest.mark.parametrize(("on_policy", "next_times"), [(False, [2, 0, 1]), (True, [2, 1, 2])])
def test_unfinished_fragments_carry_over_unless_on_policy(on_policy, next_times):
    players, manager = [Stub(unroll_len=2), Stub()], Staggered([lambda: Counting(2)] * 2)
    manager.answers = iter((0, 1))
    collector = BattleSampleSerialCollector({"on_policy": on_policy, "deepcopy_obs": True}, manager, players)
    assert [row["obs"].item() for row in collector.collect(2)[0][0]] == [0, 1] and collector.envstep == 3
    # Env 0 then ends its episode. Env 1 has one old step waiting, which an on-policy learner must not get.
    data = collector.collect(2, train_iter=7, drop_extra=False)[0][0]
    assert (0 in [row["collect_iter"] for row in data]) != on_policy
    assert [row["obs"].item() for row in data] == next_times


def test_the_size_that_is_passed_sets_the_fragments_length():
    collector = collector_of(players := [Stub(n_sample=2, unroll_len=1), Stub()])
    collector.collect(4)
    assert players[0].fragments == [2, 2]


def test_observations_are_copied_or_converted_if_asked():
    kept = [collector_of(cfg={"deepcopy_obs": copied}).collect(2)[0][0][0]["obs"].item() for copied in (False, True)]
    assert kept == [1, 0]
    collector_of(players := [Stub(), Stub()], cfg={"transform_obs": True}).collect(2)
    assert players[0].calls[0][0][1].dtype == torch.float32


def test_the_three_resets():
    collector, players = BattleSampleSerialCollector({}), [Stub(unroll_len=1), Stub()]
    with pytest.raises(PipelineError, match="needs an env"):
        collector.reset_policy(players)
    collector.reset(players)
    with pytest.raises(PipelineError, match="needs an env and policies"):
        collector.collect(1)
    collector.reset_env(manager := BattleEnvManager([lambda: Counting(2)]))
    collector.collect(1)
    collector.reset_policy(longer := [Stub(unroll_len=3), Stub()])
    assert collector.collect(1, drop_extra=False)[1][0] and longer[0].fragments == [2] and collector.envstep == 3
    collector.envstep = 50
    collector.collect(1)
    assert collector.envstep == 53
    manager.step({0: [0, 0]})
    collector.reset()
    assert collector.envstep == 0 and manager.ready_obs[0][0] == 0 and longer[1].resets[-1] is None
    with pytest.raises(ConfigError, match="two or more"):
        collector.reset_policy([Stub()])
    with pytest.raises(ConfigError, match="2 players, but 3 policies"):
        collector.reset_policy([Stub(), Stub(), Stub()])


def test_closing_is_idempotent_leaves_the_callers_writer_open_and_happens_on_deletion():
    game, writer = Counting(2), Mock()
    collector = BattleSampleSerialCollector({}, BattleEnvManager([lambda: game]), [Stub(), Stub()], writer)
    collector.close()
    collector.close()
    assert (game.close.call_count, writer.flush.call_count, writer.close.call_count) == (1, 1, 0)
    collector = BattleSampleSerialCollector({}, BattleEnvManager([lambda: game]), [Stub(), Stub()], exp_name="own")
    collector.collect(3, train_iter=100)
    del collector
    assert game.close.call_count == 2 and next(Path("own/log/collector").glob("events.*")).stat().st_size > 500


def test_our_learners_and_buffers_take_what_it_returns_and_a_player_may_leave_early():
    ppo, dqn = policy_of(config("policy.learn.batch_size=4")), policy_of(config(kind="dqn"))
    manager = BattleEnvManager([lambda: Lives((2, 5, 5))] * 2)
    collector = BattleSampleSerialCollector({}, manager, [ppo.collect_mode, dqn.collect_mode, ppo.eval_mode])
    (early, late, none), infos = collector.collect(6, drop_extra=False, policy_kwargs={"eps": 0.5})
    assert Batch.of(early).terminated.tolist() == [False, True] * 4 and none == []
    assert infos[0][0]["eval_episode_return"] <= 0.2 < 10 <= infos[2][0]["eval_episode_return"]
    assert np.isfinite(ppo.learn_mode.forward(early)[-1]["total_loss"])
    buffer = DequeBuffer(100)
    for row in late:
        buffer.push(row)
    drawn = buffer.draw(64, np.random.default_rng(0), 5, 1.0, False)
    # A window that begins an episode runs through both of its fragments, and a time limit does not stop its bootstrap.
    assert set(drawn.next_obs[drawn.env_data_id < 6][:, 1].tolist()) == {5} and (drawn.discount == 1).all()
    assert np.isfinite(dqn.learn_mode.forward(late)["total_loss"])


def test_our_policies_act_in_the_games_units_and_not_in_step():
    first, second = policy_of(config()), policy_of(config("policy.model.action_space=continuous", actions=1))
    collector = BattleSampleSerialCollector({}, BattleEnvManager([Uneven]), [first.collect_mode, second.collect_mode])
    ours, theirs = map(Batch.of, collector.collect(4)[0])
    np.testing.assert_allclose(ours.reward, 0.1 * (5 + ours.action), rtol=1e-6)
    np.testing.assert_allclose(theirs.reward, 1 + 0.1 * (15 + 5 * theirs.action[:, 0].clamp(-1, 1)), rtol=1e-6)
    twins = [policy_of(config()).collect_mode for _ in range(2)]
    ours, theirs = map(
        Batch.of, BattleSampleSerialCollector({}, BattleEnvManager([lambda: Lives((1, 1))] * 8), twins).collect(200)[0]
    )
    assert 0.35 < (ours.action == theirs.action).float().mean() < 0.65


@pytest.mark.parametrize(
    ("manager", "message"),
    [
        (lambda: BattleEnvManager([Uneven]), "Policy 1 does not fit the seat p1"),
        (lambda: BattleEnvManager([first_mover_wins]), "move in turn"),
        (lambda: BaseEnvManager([Counting]), "Use BattleEnvManager"),
        (lambda: GameManager([Uneven]), "Use BattleEnvManager"),
        (lambda: BattleEnvManager(Uneven), "takes a list of functions"),
        (lambda: BattleEnvManager([]), "takes a list of functions"),
    ],
)
def test_what_does_not_fit_is_refused(manager, message):
    view = policy_of(config()).collect_mode
    with pytest.raises(ConfigError, match=message):
        BattleSampleSerialCollector({}, manager(), [view, view])


def test_a_policy_that_does_not_fit_an_env_without_spaces_is_refused_by_name():
    with pytest.raises(ConfigError, match=r"Policy 1 does not fit what player 1 observes: obs has shape \(1,\)"):
        collector_of([Stub(), policy_of(config()).collect_mode]).collect(2)


@pytest.mark.parametrize("size", [0, -2, 2.5])
def test_a_size_that_is_no_count_is_refused(size):
    with pytest.raises(ConfigError, match="n_sample must be a whole number"):
        collector_of().collect(size)


@pytest.mark.parametrize(("move", "fault"), [(-1, "not in"), (0.7, "not in"), (None, "not in"), (1, "illegal there")])
def test_an_illegal_move_is_refused_by_name(move, fault):
    scripted = Stub(forward=lambda obs: {env_id: {"action": move} for env_id in obs})
    collector = BattleSampleSerialCollector({}, BattleEnvManager([lambda: MaskedByInfo((3, 3))]), [Stub(), scripted])
    with pytest.raises(EnvError, match=f"was sent {move} by policy 1, as p1, which is {fault}"):
        collector.collect(1)


class InPlace(Lives):
    """Each seat's view is one array, for all its games."""

    def __init__(self):
        super().__init__((3, 3))
        self.views = {agent: np.zeros(2, np.float32) for agent in self.possible_agents}

    def observe(self, agent):
        self.views[agent][:] = super().observe(agent)
        return self.views[agent]


@pytest.mark.parametrize("ours", [True, False])
def test_views_that_the_game_rewrites_are_stored_as_they_were(ours):
    stub = Stub(process_transition=lambda obs, _output, timestep: {"obs": obs, "next_obs": timestep.obs})
    players = [policy_of(config()).collect_mode if ours else stub, Stub()]
    collector = BattleSampleSerialCollector({"deepcopy_obs": not ours}, BattleEnvManager([InPlace]), players)
    assert [(row["obs"][1], row["next_obs"][1]) for row in collector.collect(3)[0][0]] == [(0, 1), (1, 2), (2, 3)]


class JoinsLate(Lives):
    """The second seat plays the last two of four steps. A move pays 1."""

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["p0"], 0
        return {"p0": self.observe("p0")}, {}

    def step(self, actions):
        self.time += 1
        present = self.possible_agents[: 1 + (self.time >= 2)]
        self.agents = present if self.time < 4 else []
        views, ended = {agent: self.observe(agent) for agent in present}, dict.fromkeys(present, self.time == 4)
        return views, dict.fromkeys(actions, 1), ended, {}, {}


def test_a_player_that_joins_late_records_from_then_on():
    manager = BattleEnvManager([lambda: JoinsLate((4, 4))])
    _, infos = BattleSampleSerialCollector({}, manager, [Stub(), Stub(collect_data=False)]).collect(4)
    assert [own[0]["eval_episode_return"] for own in infos] == [4, 2]
    data, _ = BattleSampleSerialCollector({}, manager, [Stub(), Stub()]).collect(2)
    assert [(row["obs"][1], row["done"]) for row in data[1]] == [(2, False), (3, True)]
