"""Whole runs of self-play, and the battle command."""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import pytest
import torch

from ding_like import load_policy
from ding_like.config import load_config
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY
from tests.entry.support import command, refused, result_of, rows_of, succeed, write_config
from tests.policy import runs
from tests.recipes.same_run import assert_same_run

ONLINE = [name for name in runs.DISCRETE if not POLICY_REGISTRY.get(name).data_spec.offline]
LEAGUE = {"snapshot_freq": 4, "max_snapshots": 3, "opponents": "hardest", "scripted": ["random"], "self_share": 0.3}


def nim_config(name, steps):
    settings = runs.config(name, None, steps, {"start": 0.01, "end": 0.001, "decay": 6000})
    settings["env"] = {"type": "three_player_nim", "collector_env_num": 8, "n_evaluator_episode": 0}
    return settings | {"league": LEAGUE}


def battle(*arguments):
    return json.loads(succeed("battle", *arguments, "--json"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "rainbow"])
def test_self_play_learns_every_seat(name):
    rainbow = ["policy.model.v_min=-1", "policy.model.v_max=1", "policy.nstep=1"] if name == "rainbow" else []
    train(
        load_config(
            nim_config(name, 6000 if rainbow else 15_000),
            ["policy.discount_factor=0.95", "league.snapshot_freq=50", *rainbow],
        )
    )
    result = battle("run", "random", "--games", 300)
    assert all(seat["return_interval"][0] > 0.3 for seat in result["by_seat"].values())
    elo = [row["elo"] for row in rows_of("run", "info")]
    assert elo[0] == 1000 and elo[-1] > 1050
    assert len(json.loads(Path("run/league.json").read_text())["elo"]) <= 2 + 3 + 16


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "dqn")) for name in ONLINE])
def test_every_algorithm_resumes_exactly_with_its_pool(name):
    start = ("train", write_config(nim_config(name, 800)), "league.snapshot_freq=1", "env.n_evaluator_episode=3")
    start += ("policy.obs_norm=true", "policy.reward_norm=true")
    succeed(*start, "exp_name=alone")
    succeed(*start, "exp_name=stopped", "max_env_step=500")
    stopped_at = result_of("stopped")["env_step"]
    assert rows_of("stopped", "info")[-1]["pool_size"] == 3 and stopped_at < 700
    succeed("resume", "stopped", "max_env_step=800")
    assert_same_run("alone", "stopped", stopped_at)
    assert Path("alone/league.json").read_text() == Path("stopped/league.json").read_text()


@pytest.mark.slow
def test_a_killed_run_on_a_board_game_resumes_exactly_in_a_new_process():
    Path("my_middleware.py").write_text((Path(__file__).parents[1] / "entry/user_files/my_middleware.py").read_text())
    start = ("train", "connect_four_selfplay", "max_env_step=640", "runtime.executor=eager", "runtime.threads=1")
    start += ("env.collector_env_num=4", "env.n_evaluator_episode=4", "policy.collect.n_sample=64")
    start += ("league.snapshot_freq=2", "league.self_share=0.2", "league.scripted=dizoo.games:win_or_block")
    start += ("middleware=[{use: 'my_middleware:interrupt', after: collector}]", "runtime.snapshot_seconds=0")
    command(*start, "exp_name=alone")
    command(*start, "exp_name=stopped", status=-signal.SIGKILL, STOP_WITH="SIGKILL", STOP_AT="400")
    assert command("resume", "stopped").stderr == ""
    assert_same_run("alone", "stopped")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("tictactoe")):
        settings = "max_env_step=1", "env.n_evaluator_episode=2", "runtime.executor=eager"
        succeed("train", "tictactoe_selfplay", "exp_name=run", *settings)
        return Path("run").resolve()


@pytest.fixture
def run(trained):
    return shutil.copytree(trained, "run")


def test_battle_reports_by_seat_and_follows_its_seed(run):
    result = battle(run, "dizoo.games:minimax", "--games", 41)
    assert result["wins"] == 0 and result["draws"] + result["losses"] == result["games"] == 41
    assert [(name, seat["games"]) for name, seat in result["by_seat"].items()] == [("player_1", 21), ("player_2", 20)]
    assert result["score_interval"][0] <= result["score"] == result["draws"] / 82 < result["score_interval"][1]
    first, again, other = (battle("random", "run/ckpt/final.pth.tar", "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    assert "As player_2: " in succeed("battle", run, "random")
    view = {"observation": torch.zeros(3, 3, 2), "action_mask": [0] * 8 + [1]}
    assert load_policy(run)(view) == 8


def test_battle_warns_when_two_policies_repeat_the_same_games(run, caplog):
    assert battle(run, run)["distinct_games"] == 2 and "Only 2 of the 100 games differ" in caplog.text
    caplog.clear()
    assert battle(run, run, "--sample")["distinct_games"] > 90
    assert battle(run, run, "--random-moves", 2)["distinct_games"] > 50 and not caplog.text


def first_legal(obs):
    return obs["action_mask"].argmax()


@pytest.mark.slow
def test_battle_questions_figures_that_do_not_measure_the_sides(run, caplog):
    def warning(*arguments):
        caplog.clear()
        battle(*arguments)
        return caplog.text

    assert "Only 2 of the 100 games differ" in warning(run, f"{__name__}:first_legal")
    assert "games ended before either side moved" in warning(run, "random", "--random-moves", 6)
    assert "neither side moved" in refused("battle", run, "random", "--random-moves", 9)
    assert "random never plays" in warning(run, "random", "league.teams=[[player_1, player_2]]")
    succeed("train", write_config(nim_config("ppo", 1)), "exp_name=nim")
    assert not warning("nim", "nim", "--games", 400)  # It has under 200 games, but draws them independently.


def test_battle_takes_the_game_from_the_side_that_has_one(run):
    succeed("train", write_config(), "exp_name=pole")
    assert "Neither side was trained on a game" in refused("battle", "pole", "random")
    assert "pole/ckpt/eval.pth.tar does not fit the seat player_1" in refused("battle", "pole", run)


def test_seats_with_different_spaces_get_the_leagues_hint():
    settings = ("env.kwargs.payoff=[[1, 2, 3], [4, 5, 6]]", "env.n_evaluator_episode=2")
    assert "column has other spaces than row" in refused("train", "matrix_game_selfplay", *settings)


def test_battle_takes_a_game_and_teams():
    game = ("env.env_id=tests.league.games:Lives", "league.teams=[[p0, p2], [p1]]")
    assert list(battle("random", "random", *game)["by_seat"]) == ["p0+p2", "p1"]


def test_what_battle_and_its_neighbours_refuse(run):
    assert "Neither side was trained on a game" in refused("battle", "random", "random")
    assert "no run or checkpoint at rnu" in refused("battle", "rnu", "random")
    assert "Use the option --games" in refused("battle", run, "random", "games=5")
    other = refused("battle", run, "random", "env.env_id=classic/connect_four-v3")
    assert "eval.pth.tar does not fit the seat player_0" in other
    assert "ding-like battle run random" in refused("eval", run)
    assert "began with league.scripted" in refused("resume", run, "league.scripted=[]", "max_env_step=9000")


def test_a_checkpoint_alone_does_not_import_its_game():
    game = "env.env_id=tests.league.games:Lives"
    succeed("train", "ppo", game, "league.self_share=1", "exp_name=own", "max_env_step=1", "policy.collect.n_sample=8")
    assert f"add {game}" in refused("battle", "own/ckpt/final.pth.tar", "random")
    assert battle("own/ckpt/final.pth.tar", "random", game)["games"] == battle("own", "random")["games"] == 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["league=null"], "give the config a league section"),
        (["league.oponents=latest"], "Did you mean 'league.opponents'"),
        (["league.max_snapshots=1"], "league.max_snapshots"),
        (["league.evaluate_against=minimax"], "Unknown scripted player 'minimax'"),
        (["league.scripted=dizoo.games:minmax"], "Did you mean 'minimax'"),
        (["policy.collect.n_episode=4"], "counts transitions"),
    ],
)
def test_a_wrong_league_is_refused_before_it_leaves_a_run(settings, message):
    assert message in refused("train", "tictactoe_selfplay", "exp_name=run", *settings)
    assert not Path("run/config.yaml").exists()
