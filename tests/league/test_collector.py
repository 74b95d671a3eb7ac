"""The battle middleware gives each seat its own transitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ding_like.data import DequeBuffer, load_dataset
from ding_like.envs import BaseEnvManagerV2, GameManager, create_game_manager
from ding_like.executor.compiled import CompiledExecutor
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as mw
from ding_like.league import League
from ding_like.utils import Batch, ConfigError, EnvError, PipelineError
from tests.league.games import (
    Lives,
    MaskedByInfo,
    Scripted,
    Uneven,
    collect,
    config,
    first_mover_wins,
    policy_of,
    started,
)


def rows(batch):
    """Seat, time, reward, the time of the next view, and the flags."""
    columns = batch.arrays
    assert (columns["obs"][:, 0] == columns["seat"]).all() and (columns["next_obs"][:, 0] == columns["seat"]).all()
    parts = columns["seat"], columns["obs"][:, 1], columns["reward"], columns["next_obs"][:, 1]
    return list(zip(*(part.tolist() for part in (*parts, columns["terminated"], columns["truncated"])), strict=True))


def alone(game, seats, tables=1, **options):
    policy = policy_of(cfg := config(**options))
    return started(cfg, [policy.collect_mode for _ in range(seats)], GameManager([game] * tables))


def test_the_losers_last_move_gets_the_loss_and_is_terminal():
    ctx = collect(alone(first_mover_wins, 2, n_sample=3))
    assert rows(ctx.trajectories) == [(0, 0, 0, 2, False, False), (0, 2, 1, 3, True, False), (1, 1, -1, 3, True, False)]
    assert (ctx.env_step, ctx.env_episode) == (3, 1)
    assert ctx.finished_episodes == [{"env_step": 3, "episode_return": 0, "episode_length": 3, "info": {}}]


@st.composite
def scripts(draw):
    seats = draw(st.integers(2, 4))
    playing, script = list(range(seats)), []
    for _ in range(draw(st.integers(1, 8))):
        mover = draw(st.sampled_from(playing))
        leaves = len(playing) > 1 and draw(st.booleans())
        script.append((mover, draw(st.tuples(*[st.integers(-3, 3)] * seats)), leaves))
        playing = [seat for seat in playing if seat != mover or not leaves]
    return seats, script


@given(scripts(), st.integers(1, 3), st.integers(1, 9))
def test_each_move_earns_what_was_paid_until_that_seats_next_turn(game, tables, n_sample):
    seats, script = game
    expected = {}
    for time, (seat, _, leaves) in enumerate(script):
        later = [step for step in range(time + 1, len(script)) if script[step][0] == seat]
        until = time + 1 if leaves else later[0] if later else len(script)
        turn = sum(step[0] == seat for step in script[:time])
        expected[seat, turn] = (seat, time, sum(step[1][seat] for step in script[time:until]), until, not later, False)

    collector = alone(lambda: Scripted(script, seats), seats, tables, n_sample=n_sample)
    contexts = [collect(collector) for _ in range(4)]
    batch = Batch.concatenate([ctx.trajectories for ctx in contexts])
    ids, turns = batch.arrays["env_data_id"].tolist(), batch.arrays["episode_step"].tolist()
    assert rows(batch) == [expected[number % seats, turn] for number, turn in zip(ids, turns, strict=True)]
    assert all(len(ctx.trajectories) >= n_sample for ctx in contexts)
    # No move is lost or doubled: each was made in one env step, and is either recorded or still waits.
    waiting = sum(len(moves["seat"]) for moves in collector.recorder.waiting.values())
    assert len(set(zip(ids, turns, strict=True))) == len(batch) == sum(ctx.env_step for ctx in contexts) - waiting


def test_a_time_limit_bootstraps_in_a_turn_based_game():
    game = [(0, (1, 0), False), (1, (2, 4), False)]
    batch = collect(alone(lambda: Scripted(game, ending="truncations"), 2, n_sample=2)).trajectories
    assert rows(batch) == [(0, 0, 3, 2, False, True), (1, 1, 4, 2, False, True)]


def test_a_player_that_leaves_a_parallel_game_early_stops_there():
    batch = collect(alone(lambda: Lives((1, 2)), 2, n_sample=3)).trajectories
    assert [(*row[:2], *row[3:]) for row in rows(batch)] == [
        (0, 0, 1, True, False),
        (1, 0, 1, False, False),
        (1, 1, 2, False, True),
    ]
    np.testing.assert_allclose(batch.arrays["reward"], batch.arrays["seat"] + 0.1 * batch.arrays["action"], rtol=1e-6)


def test_each_policy_makes_one_forward_pass_a_step_and_gets_its_own_seats():
    cfg, calls = config(n_sample=12), []
    first, second = policy_of(cfg), policy_of(cfg)
    collector = started(cfg, [first.collect_mode, second.collect_mode, first.collect_mode], GameManager([Lives] * 4))
    for policy in (first, second):
        policy.model.register_forward_hook(lambda _model, inputs, _output: calls.append(len(inputs[0])))
    ctx = collect(collector)
    assert calls == [8, 4] * 3 and set(ctx.trajectories.arrays["seat"]) == {0, 2}
    mw.trajectories_of(second)(ctx)
    assert set(ctx.trajectories.arrays["seat"]) == {1} and len(ctx.trajectories) == 12
    with pytest.raises(PipelineError, match="records in no seat"):
        mw.trajectories_of(policy_of(cfg))(ctx)


def test_two_policies_of_one_config_do_not_explore_in_step():
    cfg = config(n_sample=400)
    first, second = policy_of(cfg), policy_of(cfg)
    ctx = collect(started(cfg, [first.collect_mode, second.collect_mode], GameManager([lambda: Lives((1, 1))] * 8)))
    actions = ctx.trajectories.arrays["action"]
    mw.trajectories_of(second)(ctx)
    assert 0.4 < (actions == ctx.trajectories.arrays["action"]).mean() < 0.6


def test_two_learners_each_find_their_best_reply():
    cfg = config("policy.learn.learning_rate=0.01", "policy.learn.epoch_per_collect=2", n_sample=64)
    row, column = policy_of(cfg), policy_of(cfg)
    games = create_game_manager({"type": "matrix_game", "kwargs": {"payoff": [[0, 1], [2, 3]]}}, "collector")
    with task.start(ctx=OnlineRLContext()):
        task.use(mw.BattleCollector(cfg, [row.collect_mode, column.collect_mode], games))
        for policy in (row, column):
            task.use(mw.trajectories_of(policy))
            task.use(mw.gae_estimator(cfg, policy.collect_mode))
            task.use(mw.multistep_trainer(policy.learn_mode))
        task.run(max_step=10)
    views = np.eye(2, dtype=np.float32)
    chances = [np.exp(policy.exploit(views)["logit"][seat]) for seat, policy in enumerate((row, column))]
    assert chances[0][1] > 3 * chances[0][0] and chances[1][0] > 3 * chances[1][1]


def test_seats_may_have_different_spaces_and_get_actions_in_their_own_units():
    first, second = policy_of(cfg := config()), policy_of(config("policy.model.action_space=continuous", actions=1))
    ctx = collect(started(cfg, [first.collect_mode, second.collect_mode], GameManager([Uneven] * 2)))
    np.testing.assert_allclose(ctx.trajectories.reward, 0.1 * (5 + ctx.trajectories.action), rtol=1e-6)
    mw.trajectories_of(second)(ctx)
    in_units = 15 + 5 * ctx.trajectories.action[:, 0].clamp(-1, 1)
    np.testing.assert_allclose(ctx.trajectories.reward, 1 + 0.1 * in_units, rtol=1e-6)


@pytest.mark.parametrize("warm_up", [0, 100])
def test_a_mask_in_the_info_binds_policies_warm_up_and_the_random_player(warm_up):
    policy = policy_of(cfg := config(kind="dqn", n_sample=24))
    games = GameManager([lambda: MaskedByInfo((3, 3))] * 4)
    ctx = collect(
        started(cfg, [policy.collect_mode, "random"], games, random_collect_size=warm_up), collect_kwargs={"eps": 1}
    )
    assert (ctx.trajectories.arrays["action"] == ctx.trajectories.arrays["obs"]["observation"][:, 1] % 2).all()
    assert ctx.warming_up == bool(warm_up)
    games.advance({"p0": np.zeros(4, int), "p1": np.zeros(4, int)})
    assert collect(started(cfg, ["random", policy.collect_mode], games), collect_kwargs={"eps": 1}).env_episode


def test_a_scripted_player_sees_its_own_view_and_records_nothing():
    policy, seen = policy_of(cfg := config(n_sample=2)), []

    def script(obs, rng):
        seen.append(obs.tolist())
        return rng.integers(2)

    ctx = collect(started(cfg, [policy.collect_mode, script], GameManager([first_mover_wins])))
    assert seen == [[1, 1]] and ctx.trajectories.arrays["seat"].tolist() == [0, 0]
    assert ctx.finished_episodes[0]["episode_return"] == 1


def stubborn(obs):
    return 0


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (stubborn, r"stubborn chose 0 as p1, which is illegal there.*\[0, 1\]"),
        (lambda obs: 2, r"chose 2 as p1, which is not in Discrete\(2\)"),
        (lambda obs: 0.5, "chose 0.5 as p1, which is not in"),
        (lambda obs: None, "chose None as p1, which is not in"),
        (lambda obs: 1 / 0, "as p1, raised ZeroDivisionError"),
    ],
)
def test_a_scripted_players_bad_move_is_refused_by_name(script, message):
    policy = policy_of(cfg := config())
    with pytest.raises(EnvError, match=message):
        collect(started(cfg, [policy.collect_mode, script], GameManager([lambda: MaskedByInfo((3, 3))])))


def test_players_that_do_not_fit_the_game_are_refused_by_name():
    policy = policy_of(cfg := config())
    view = policy.collect_mode
    with pytest.raises(ConfigError, match=r"3 seats \(p0, p1, p2\), but 2 players"):
        mw.BattleCollector(cfg, [view, view], GameManager([Lives]))
    with pytest.raises(ConfigError, match="Player 1 does not fit the seat p1"):
        mw.BattleCollector(cfg, ["random", policy_of(config(actions=3)).collect_mode], GameManager([first_mover_wins]))
    with pytest.raises(ConfigError, match="Player 0 is a whole policy"):
        mw.BattleCollector(cfg, [policy, view], GameManager([first_mover_wins]))
    with pytest.raises(ConfigError, match="Unknown scripted player 'rnd'"):
        mw.BattleCollector(cfg, [view, "rnd"], GameManager([first_mover_wins]))
    with pytest.raises(PipelineError, match="No player records"):
        mw.BattleCollector(cfg, [policy.eval_mode, "random"], GameManager([first_mover_wins]))
    with pytest.raises(PipelineError, match="takes a GameManager"):
        mw.BattleCollector(cfg, [view, view], BaseEnvManagerV2([Lives]))


def test_a_seat_that_never_gets_a_turn_is_reported():
    policy = policy_of(cfg := config("env.max_eval_episode_steps=20"))
    games = GameManager([lambda: Scripted([(0, (0, 0), False)])])
    with pytest.raises(EnvError, match="Player 1 completed no move in 20 steps"):
        collect(started(cfg, ["random", policy.collect_mode], games))


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (1,)])
def test_each_learners_normalisers_see_its_rows_once_and_as_they_are_pushed(order):
    cfg = config("policy.reward_norm=true", "policy.learn.batch_size=2", kind="dqn", n_sample=6)
    policies, seen = [policy_of(cfg), policy_of(cfg)], [[], []]
    for policy, own in zip(policies, seen, strict=True):
        policy.track_rewards = lambda batch, own=own: own.append(int(batch.reward.min()))

    def bonus(ctx):
        ctx.trajectories.arrays["reward"] += 100

    with task.start(ctx=OnlineRLContext()):
        task.use(mw.eps_greedy_handler(cfg))
        task.use(
            mw.BattleCollector(cfg, [each.collect_mode for each in policies], GameManager([lambda: Lives((3, 3))]))
        )
        for seat in order:
            task.use(mw.trajectories_of(policies[seat]))
            task.use(bonus)
            task.use(mw.data_pusher(cfg, DequeBuffer(100)))
        task.run(max_step=2)
    assert seen == [[100 * (0 in order)] * 2, [101] * 2]


@pytest.mark.parametrize("teams", ["null", "[[p0], [p1, p2]]"])
@pytest.mark.parametrize("self_share", [0, 0.5])
def test_a_league_collects_at_most_one_step_more_than_it_needs(self_share, teams):
    cfg = config(f"league.self_share={self_share}", f"league.teams={teams}", n_sample=40)
    collector = started(cfg, League(cfg, policy_of(cfg).collect_mode), GameManager([Lives]))
    assert {len(collect(collector).trajectories) for _ in range(6)} <= {40, 41, 42}


def test_each_seat_has_its_own_memory_which_begins_anew_with_each_game():
    policy = policy_of(cfg := config(kind="recurrent_ppo", n_sample=3))
    game = [(step % 2, (0, 0), False) for step in range(5)]
    collector = started(cfg, [policy.collect_mode] * 2, GameManager([lambda: Scripted(game)] * 2))
    columns, states = Batch.concatenate([collect(collector).trajectories for _ in range(6)]).arrays, {}
    for number, view, stored in zip(columns["env_data_id"], columns["obs"], columns["prev_state"], strict=True):
        np.testing.assert_allclose(stored[None], states.get(number, 0), atol=1e-6)
        states[number] = policy.exploit(view[None], stored[None])["next_state"]
    assert len(states) >= 8 and columns["prev_state"].any()


def test_an_opponent_that_plays_its_best_needs_no_budget_for_its_schedules():
    trained = policy_of(config("policy.learn.learning_rate={start: 0.1, end: 0}", "max_env_step=100"))
    policy = policy_of(cfg := config())
    ctx = collect(started(cfg, [policy.collect_mode, trained.eval_mode], GameManager([first_mover_wins])))
    assert len(ctx.trajectories) == 4


def test_a_saved_dataset_has_actions_in_the_games_units():
    pytest.importorskip("h5py")
    policy = policy_of(cfg := config("policy.model.action_space=continuous", actions=1))
    with task.start(ctx=OnlineRLContext()):
        task.use(mw.BattleCollector(cfg, ["random", policy.collect_mode], GameManager([Uneven])))
        task.use(mw.offline_data_saver("games.hdf5"))
        task.run(max_step=1)
    columns = load_dataset("games.hdf5").columns
    np.testing.assert_allclose(columns["reward"][:], 1 + 0.1 * columns["action"][:][:, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("game", "own_explore", "traced"),
    [(lambda: Lives((2, 2)), True, True), (first_mover_wins, False, True), (first_mover_wins, True, False)],
)
def test_acting_goes_through_the_executor_where_its_batches_keep_their_size_or_can_be_padded(game, own_explore, traced):
    collector = alone(game, 2)
    if own_explore:
        collector.policy.explore = lambda obs, explore=collector.policy.explore: explore(obs)
    collector.policy.executor = executor = CompiledExecutor(eager_calls=100)
    collect(collector)
    assert (executor.calls > 0) == traced


class Stuck(Lives):
    def infos(self, agents):
        return {agent: {"action_mask": np.int8([agent == "p0", 0])} for agent in agents}


def test_a_seat_without_a_legal_move_is_named():
    cfg = config()
    collector = started(cfg, [policy_of(cfg).collect_mode, "random"], GameManager([lambda: Stuck((2, 2))]))
    with pytest.raises(EnvError, match="p1 is to move, but its action mask allows nothing"):
        collect(collector)
