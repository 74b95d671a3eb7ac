"""The game manager: faults, seeds and resuming. And dizoo's games and scripted players."""

import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import api_test, parallel_api_test

from ding_like.envs import GameManager, create_game_manager, make_env
from ding_like.league import play_match
from ding_like.utils import CheckpointError, ConfigError, EnvError
from ding_like.utils.storage import pack, unpack
from dizoo.games import MatrixGame, ThreePlayerNim, minimax, win_or_block
from tests.league.games import Lives, SavesItself, Scripted, Unseeded, first_mover_wins


def step(games, times=1):
    games.launch()
    return [games.advance({seat.name: np.zeros(games.env_num, int) for seat in games.seats}) for _ in range(times)]


def spoilt(change):
    class Spoilt(Lives):
        def step(self, actions):
            result = super().step(actions)
            change(self, *result)
            return result

    return lambda: Spoilt((1, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda game, obs, paid, *_: paid.update(p1=float("nan")), "invalid reward for p1: NaN"),
        (lambda game, obs, *_: obs.update(p1=np.zeros(3)), r"for p1, obs has shape \(3,\)"),
        (lambda game, obs, *_: obs.update(p1=np.float32([np.inf, 0])), "for p1, obs holds inf"),
        (lambda game, obs, paid, ended, *_: ended.clear(), "removed p0 from `agents`, but neither"),
        (lambda game, obs, paid, *_: paid.update(p0=1), "at move 2, paid p0 though it is not playing"),
        (lambda *_: [][0], "Game 0, at move 1, raised IndexError"),
    ],
)
def test_a_faulty_parallel_game_is_refused_with_its_move(change, message):
    games = GameManager([spoilt(change)])
    with pytest.raises(EnvError, match=message):
        step(games, 2)
    assert games.closed


@pytest.mark.parametrize(
    ("dead_step", "message"),
    [
        (lambda game: None, "keeps p. after its last turn"),
        (lambda game: game.agents.clear(), "without a last turn for"),
    ],
)
def test_a_turn_based_game_that_ends_wrongly_is_refused(dead_step, message, monkeypatch):
    monkeypatch.setattr(Scripted, "_was_dead_step", lambda game, _action: dead_step(game))
    with pytest.raises(EnvError, match=message):
        step(GameManager([first_mover_wins]), 3)


def nim(seed, tables=3):
    games = GameManager([ThreePlayerNim] * tables)
    games.seed(seed)
    return games


def test_a_seed_fixes_the_games_and_tables_differ():
    def piles(seed):
        games = nim(seed, 8)
        games.launch()
        return games.observations["player_0"]["observation"].argmax(1).tolist()

    assert piles(1) == piles(1) != piles(2) and len(set(piles(1))) > 1


@pytest.mark.parametrize("moves", [0, 5, 14])
def test_games_resume_by_replay(moves):
    games, resumed = nim(0), nim(1)
    step(games, moves)
    resumed.load_state_dict(unpack(pack(games.state_dict())))
    assert resumed.inexact == []
    np.testing.assert_equal(step(resumed, 30), step(games, 30))


@pytest.mark.parametrize("game", [Unseeded, SavesItself])
def test_a_game_that_cannot_be_replayed_needs_its_own_state(game):
    games, resumed = GameManager([game]), GameManager([game])
    step(games, 2)
    resumed.load_state_dict(unpack(pack(games.state_dict())))
    if game is SavesItself:
        assert resumed.inexact == [] and step(resumed)[0].episodes[0].returns == [0, 3, 6]
    else:
        assert "Game 0 was reset, 2 steps into an episode" in resumed.inexact[0] and resumed.episode_steps == 0
        assert resumed.episode_ids != games.episode_ids


def test_a_snapshot_of_other_games_is_refused():
    with pytest.raises(CheckpointError, match="does not hold 2 games"):
        nim(0, 2).load_state_dict(nim(0).state_dict())


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"env_id": "classic/conect_four-v3"}, "Did you mean 'classic/connect_four-v3'"),
        ({"env_id": "CartPole-v1"}, "league=null"),
        ({"type": "cartpole"}, "not a game for several players"),
        ({"type": "matrix_game", "env_id": "classic/rps-v2"}, "names two games"),
        ({"type": "matrix_game", "kwargs": {"payof": []}}, "Did you mean 'payoff'"),
        ({"type": "matrix_game", "kwargs": {"payoff": [[1, 2], [3]]}}, "table of numbers"),
        ({"type": "matrix_game", "payoff": [[1]]}, "go under env.kwargs"),
        ({"type": "matrix_game", "manager": {"type": "subprocess"}}, "Set it to base"),
        ({"env_id": "tests.league.games:Lives", "kwargs": {"lives": [1]}}, "two or more"),
    ],
)
def test_a_wrong_game_section_is_refused(section, message):
    with pytest.raises(ConfigError, match=message):
        create_game_manager(section, "collector")


@pytest.mark.parametrize("section", [{"env_id": "classic/tictactoe-v3"}, {"type": "matrix_game"}])
def test_a_game_given_as_a_plain_env_names_the_cure(section):
    with pytest.raises(ConfigError, match="give the config a league section"):
        make_env(section)


def test_pettingzoos_parallel_form_is_taken_where_there_is_one():
    games = create_game_manager({"env_id": "classic/rps-v2", "kwargs": {"max_cycles": 2}}, "collector")
    games.launch()
    paper, rock = np.array([1]), np.array([0])
    games.advance({"player_0": paper, "player_1": rock})
    last = games.advance({"player_0": paper, "player_1": rock})
    assert not games.turn_based and last.truncated.all() and last.episodes[0].returns == [2, -2]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dizoos_games_keep_pettingzoos_api_and_pay_as_described():
    api_test(ThreePlayerNim(), num_cycles=50)
    parallel_api_test(MatrixGame(), num_cycles=5)
    ended = [result for each in step(nim(0), 100) for result in each.episodes]
    assert len(ended) > 5 and all(sorted(result.returns) == [-1, 0, 1] for result in ended)
    assert step(GameManager([MatrixGame]))[0].reward.tolist() == [[3, -3]]


def test_minimax_never_loses_and_varies_its_games():
    games = create_game_manager({"env_id": "classic/tictactoe-v3", "evaluator_env_num": 10}, "evaluator")
    against_chance, against_itself = (play_match(minimax, other, games, 100).summary() for other in ("random", minimax))
    assert against_chance["losses"] == 0 and against_chance["wins"] > 80
    assert against_itself["draws"] == 100 and against_itself["distinct_games"] > 80


@pytest.mark.parametrize(
    ("moves", "best"),
    [("001122", 3), ("06160", None), ("06162", 3), ("060606", 0), ("0112322336", 3), ("655434433", 3)],
)
def test_win_or_block_wins_before_it_blocks(moves, best):
    game = pettingzoo.make("aec", "classic/connect_four-v3")
    game.reset()
    for move in moves:
        game.step(int(move))
    chosen = {win_or_block(game.last()[0], np.random.default_rng(seed)) for seed in range(40)}
    assert chosen == (set(range(7)) if best is None else {best})
