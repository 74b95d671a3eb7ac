"""The pool, the choice of opponents, ratings and matches."""

from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.envs import GameManager
from ding_like.league import League, elo_update, play_match
from ding_like.league.match import wilson_interval
from ding_like.utils import ConfigError, EnvError
from tests.league.games import Lives, Scripted, Uneven, collect, config, first_mover_wins, policy_of, started


def league_of(*settings, game=first_mover_wins, snapshots=1):
    cfg = config("league.snapshot_freq=1", *(f"league.{each}" for each in settings))
    league = League(cfg, policy_of(cfg).collect_mode)
    league.sit(GameManager([game]).seats)
    for train_iter in range(snapshots):
        league.prepare(train_iter, {}, ())
    return league


def lineups(league, count=2000):
    return [tuple(league.lineup(0, game)) for game in range(count)]


def test_elo():
    assert elo_update(1000, 1000, 1) == (1016, 984) and elo_update(1000, 1000, 0.5) == (1000, 1000)
    # 400 points ahead, a win is expected with odds of 10 to 1, so a loss costs 32 * 10 / 11.
    assert elo_update(1400, 1000, 0) == pytest.approx((1400 - 320 / 11, 1000 + 320 / 11))


def test_a_snapshot_is_unchanged_by_training_and_holds_no_optimiser():
    league = league_of()
    (frozen,) = league.snapshots.values()
    before = [weight.clone() for weight in frozen.parameters()]
    assert all(map(torch.equal, before, league.policy.parameters()))
    league.policy.optimizer.step(sum(weight.sum() for weight in league.policy.parameters()))
    assert all(map(torch.equal, before, frozen.parameters()))
    assert not any(map(torch.equal, before, league.policy.parameters())) and frozen.optimizer is None


def test_seats_rotate_and_shares_are_kept():
    drawn = lineups(league_of("self_share=0.25", "scripted=random", "scripted_share=0.4"))
    against = [lineup for lineup in drawn if lineup != (0, 0)]
    assert [lineup.index(0) for lineup in against[:6]] == [0, 1, 0, 1, 0, 1]
    assert len(against) / len(drawn) == pytest.approx(0.75, abs=0.03)
    assert np.mean([-1 in lineup for lineup in against]) == pytest.approx(0.4, abs=0.04)


@pytest.mark.parametrize(
    # Recent scores of about 1, 0 and 0.5 give the weights 0.01, 1.01 and 0.26.
    ("choice", "shares"),
    [("latest", (0, 0, 1)), ("uniform", (1 / 3,) * 3), ("hardest", (0.01 / 1.28, 1.01 / 1.28, 0.26 / 1.28))],
)
def test_opponent_choice(choice, shares):
    league = league_of("self_share=0", f"opponents={choice}", snapshots=3)
    for _ in range(300):
        league.report([0, 1], [1, -1])
        league.report([2, 0], [1, -1])
    league.prepare(2, {}, ())
    met = Counter(map(max, lineups(league)))
    assert [met[number] / 2000 for number in (1, 2, 3)] == pytest.approx(shares, abs=0.03)


def test_the_pool_is_bounded_spans_the_run_and_keeps_a_player_until_its_game_ends():
    league = league_of("max_snapshots=5", snapshots=65)
    taken = [int(name.split("_")[1]) for name in league.snapshots]
    assert len(taken) == 5 and (taken[0], taken[-1]) == (0, 64) and max(np.diff(taken)) <= 32
    assert len(league.players) == len(league.table()["elo"]) == len(league.table()["payoff"]) == 6
    seated = set(league.players)
    league.prepare(65, {}, seated)
    assert len(league.snapshots) == 5 and len(league.players) == 7
    league.prepare(65, {}, ())
    assert len(league.players) == 6


def test_results_reach_the_payoff_table_and_the_ratings():
    league = league_of("elo_k=32", "scripted=random")
    league.report([1, 0], [-1, 1])
    assert league.table()["elo"] == {"learner": 1016, "random": 1000, "snapshot_0": 1000}
    league.report([0, 0], [1, -1])
    league.report([0, 1], [0, 0])
    league.report([0, -1], [-1, 1])
    league.prepare(1, {}, ())
    table = league.table()
    assert table["payoff"]["snapshot_1"] == {
        "snapshot_0": {"wins": 1, "draws": 1, "losses": 0},
        "random": {"wins": 0, "draws": 0, "losses": 1},
    }
    assert table["payoff"]["learner"] == {} and table["elo"]["snapshot_1"] == league.elo < 1000 < table["elo"]["random"]


def test_a_team_shares_a_policy_and_a_result():
    league = league_of("self_share=0", "teams=[[p0, p2], [p1, p3]]", game=lambda: Lives((2,) * 4))
    assert lineups(league, 2) == [(0, 1, 0, 1), (1, 0, 1, 0)]
    league.report([0, 1, 0, 1], [5, 3, 0, 3])  # One seat is ahead, but the team's mean is 2.5 against 3.
    assert league.table()["payoff"]["learner"]["snapshot_0"]["losses"] == 1
    assert set(lineups(league_of("teams=[[p0, p1]]"), 20)) == {(0, 0)}


def test_only_the_learners_seats_are_recorded_and_elo_is_logged():
    cfg = config("league.self_share=0", n_sample=12)
    league = League(cfg, policy_of(cfg).collect_mode)
    ctx = collect(started(cfg, league, GameManager([first_mover_wins] * 2)))
    # Game n has the ids 2n and 2n + 1 for its seats, and the learner takes them in turn.
    assert all(number % 2 == number // 2 % 2 for number in ctx.trajectories.arrays["env_data_id"].tolist())
    assert ctx.info_for_logging == {"elo": 1000, "pool_size": 1}
    record = league.table()["payoff"]["learner"]["snapshot_0"]
    assert record["wins"] == record["losses"] == ctx.env_episode / 2 > 0


@pytest.mark.parametrize(
    ("teams", "message"),
    [("[[p0], [p2]]", "no seat of the game"), ("[[p0]]", "each of p0, p1 once"), ("[[p0, p1], []]", "no empty team")],
)
def test_wrong_teams_are_refused(teams, message):
    with pytest.raises(ConfigError, match=message):
        league_of(f"teams={teams}")


def test_a_league_refuses_seats_with_different_spaces():
    with pytest.raises(ConfigError, match="p1 has other spaces than p0"):
        league_of(game=Uneven)


@pytest.mark.parametrize("tables", [1, 2, 3, 7])
def test_with_the_seats_alternated_a_first_movers_game_is_won_half_of_the_time(tables):
    result = play_match("random", "random", GameManager([first_mover_wins] * tables), 20).summary()
    assert (result["wins"], result["draws"], result["losses"], result["score"]) == (10, 0, 10, 0.5)
    assert [(seat["wins"], seat["games"]) for seat in result["by_seat"].values()] == [(10, 10), (0, 10)]


def test_the_first_side_really_sits_where_the_result_says():
    # Playing 1 pays 0.1 more than playing 0, and each seat is paid its index.
    match = play_match(lambda obs: 1, lambda obs: 0, GameManager([lambda: Lives((1, 1, 1))] * 2), 7)
    assert match.seats.tolist() == ["p0", "p1", "p2"] * 2 + ["p0"] and match.scores.tolist() == [0, 0, 1] * 2 + [0]
    assert match.returns == pytest.approx([0.1, 1.1, 2.1] * 2 + [0.1]) and match.distinct_games == 3
    varied = play_match(lambda obs: 1, lambda obs: 0, GameManager([Lives] * 2), 30, random_moves=1)
    assert varied.distinct_games > 10 and set(np.round(varied.returns % 1, 3)) == {0.2, 0.3}


def test_a_long_game_is_judged_as_it_stands_and_a_match_leaves_a_policys_noise_alone():
    policy = policy_of(config())
    noise = policy.act_noise.bit_generator.state
    games = GameManager([lambda: Scripted([(step % 2, (0, 0), False) for step in range(50)])])
    result = play_match(policy.collect_mode, "random", games, 2, step_cap=5)
    assert (result.cut_games, result.summary()["draws"], result.lengths.tolist()) == (2, 2, [5, 5])
    assert policy.act_noise.bit_generator.state == noise


def test_wilsons_interval():
    # The roots of (0.8 - p)^2 = 1.96^2 p (1 - p) / 10. With no loss it still has a width: 10 / (10 + 1.96^2).
    assert wilson_interval(0.8, 10) == pytest.approx([0.4902, 0.9433], abs=1e-4)
    assert wilson_interval(1, 10) == pytest.approx([0.7225, 1], abs=1e-4)


def test_a_cut_game_counts_what_the_waiting_seats_have_been_paid():
    # Each move pays its mover 1. After four, the second seat has had no turn on which to see its last.
    games = GameManager([lambda: Scripted([(step % 2, (1 - step % 2, step % 2), False) for step in range(50)])])
    result = play_match("random", "random", games, 2, step_cap=4)
    assert (result.returns.tolist(), result.scores.tolist()) == ([2, 2], [0.5, 0.5])


def test_returns_that_differ_by_rounding_are_a_draw():
    # One seat sees 0.1 + (0.2 + 0.3), and the other (0.1 + 0.2) + 0.3.
    script = [(0, (0.1, 0.1), False), (0, (0.2, 0.2), False), (1, (0.3, 0.3), False)]
    result = play_match("random", "random", GameManager([lambda: Scripted(script)]), 2)
    assert result.returns[0] != result.returns[1] and result.scores.tolist() == [0.5, 0.5]


def test_a_recurrent_side_remembers_a_random_opening():
    policy, seen = policy_of(config(kind="recurrent_ppo")), []
    exploit = policy.exploit
    policy.exploit = lambda obs, state: seen.append((obs[0, 1], state.any())) or exploit(obs + 1, state)
    play_match(policy.eval_mode, "random", GameManager([Lives]), 1, random_moves=2)
    assert seen == [(0, False), (1, True), (2, True)]


def test_a_scripted_player_gets_a_tuple_where_the_game_gives_one():
    class Paired(Lives):
        def observation_space(self, agent):
            return spaces.Tuple([spaces.Discrete(9), spaces.Discrete(9)])

        def observe(self, agent):
            return 7, self.time

    seen = []
    play_match(lambda obs: seen.append(obs) or 0, "random", GameManager([lambda: Paired((2, 2))]), 1)
    assert seen == [(7, 0), (7, 1)]


def test_sides_that_cannot_play_a_match_are_refused():
    with pytest.raises(ConfigError, match="The first side explores with `eps`"):
        play_match(policy_of(config(kind="dqn")).collect_mode, "random", GameManager([Lives]), 1)
    with pytest.raises(ConfigError, match="p1 has other spaces than p0"):
        play_match(policy_of(config()).eval_mode, "random", GameManager([Uneven]), 1)
    with pytest.raises(EnvError, match=r"max chose .* as p2, which is not in Discrete"):  # It has no signature.
        play_match("random", max, GameManager([Lives]), 1)


def test_a_restored_snapshot_keeps_the_plain_attributes_that_it_was_frozen_with():
    league, restored = league_of(snapshots=0), league_of(snapshots=0)
    for train_iter, temperature in enumerate([2.0, 0.5]):
        league.policy.temperature = temperature
        league.prepare(train_iter, {}, ())
    restored.policy.temperature = 0.1
    restored.load_state_dict(league.state_dict())
    assert [frozen.temperature for frozen in restored.snapshots.values()] == [2.0, 0.5]
