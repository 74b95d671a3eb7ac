import json
from pathlib import Path

import pytest

from tests.entry.support import invoke, refused, succeed, write_config

STACKED = "env.env_wrapper=[{type: FrameStackObservation, kwargs: {stack_size: 2}}]"


def report_on(env, *arguments, steps=40):
    name = f"tests.tools.inspecting.envs:{env[1:]}" if env.startswith(":") else env
    result = invoke("check", name, *arguments, "--steps", steps, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == any(row["status"] == "fault" for row in report["findings"])
    return report


def alarms(report):
    return {row["check"]: row for row in report["findings"] if row["status"] in ("warning", "fault")}


def test_a_sound_env_passes_every_check_and_nothing_is_written():
    report = report_on(":Walk")
    assert [row["status"] for row in report["findings"]] == ["ok"] * 8
    assert (report["steps"], report["episodes"]) == (2 * 40, 2 * (40 // 12))
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "check", "status", "message", "hint"),
    [
        ([":LeavesAtTheEnd"], "spaces", "fault", "to 7, but its space allows -1 to 1", "widen"),
        ([":StartsOutside"], "spaces", "fault", "obs[0] ran from -3 to", "widen"),
        ([":BatchedDrift"], "spaces", "fault", "ran from 0 to 6, but its space allows 0 to 4", "widen"),
        ([":WrongShape"], "spaces", "fault", "has shape (3,)", "observation_space"),
        ([":Unbounded"], "spaces", "warning", "lack a bound", "bounds"),
        ([":NanObservation"], "finite", "fault", "at step 5", "division"),
        ([":NanObservation", "env.manager.type=subprocess"], "finite", "fault", "at step 5", "division"),
        ([":InfiniteReward"], "finite", "fault", "at step 4", "division"),
        ([":Raises"], "steps", "fault", "IndexError", "any legal action"),
        ([":Hangs", "env.manager.step_timeout=0.05"], "steps", "fault", "hung", "would stop"),
        ([":Masked", "env.kwargs.stuck=4"], "steps", "fault", "allows no action", "would stop"),
        ([":Reuses"], "arrays", "warning", "rewrites", "copy()"),
        ([":Endless"], "time limit", "warning", "still running after 40 steps", "env.kwargs.max_episode_steps"),
        ([":BreaksItsLimit"], "time limit", "fault", "limit of 5 steps, but an episode ran for 40", "truncated"),
        ([":TerminatesOnTime"], "time limit", "warning", "All 6 episodes terminated at step 12", "truncated"),
        ([":Walk", "env.kwargs={scale: 1e4, bound: 1e4}"], "scale", "warning", "obs[1] ran", "policy.obs_norm"),
        ([":Walk", "env.kwargs.scale=1e-5"], "scale", "warning", "obs[1] ran", "policy.obs_norm"),
        ([":Walk", "env.kwargs.pay=-5e4"], "scale", "warning", "mean size is 5e+04", "policy.reward_norm"),
        ([":SavedCurriculum", "env.env_wrapper=[NormalizeObservation]"], "scale", "fault", "Normalize", "obs_norm"),
        ([":CountsInAnIterator"], "resume", "warning", "CountsInAnIterator.levels", "state_dict()"),
        ([":HalfSavedCurriculum"], "resume", "warning", "HalfSavedCurriculum.episodes", "all that changes"),
        ([":HalfSavedHistory"], "resume", "fault", "diverged at step 1", "all that changes"),
        ([":Unsavable"], "resume", "fault", "generator", "plain data"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_flaw_is_named_alone_and_with_a_hint(arguments, check, status, message, hint):
    found = alarms(report_on(*arguments))
    assert {name: row["status"] for name, row in found.items()} == {check: status}
    assert message in found[check]["message"] and hint in found[check]["cure"]


def test_a_reused_array_is_a_fault_beneath_a_wrapper_that_keeps_it():
    found = alarms(report_on(":Reuses", STACKED))["arrays"]
    assert found["status"] == "fault" and "FrameStackObservation holds only the newest" in found["message"]


@pytest.mark.parametrize(("env", "message"), [(":IgnoresSeed", "Two resets"), (":GlobalNoise", "diverged at step 2.")])
def test_chance_from_outside_the_seed_also_spoils_a_resume(env, message):
    found = alarms(report_on(env))
    assert {name: row["status"] for name, row in found.items()} == {"seeding": "fault", "resume": "warning"}
    assert message in found["seeding"]["message"] and "self.np_random" in found["seeding"]["cure"]
    assert found["resume"]["cure"].startswith("Fix the seeding first")


@pytest.mark.parametrize(
    "arguments",
    [
        [":OnTheBound"],
        [":EndsByChance"],
        [":ShowsItsDeadline"],
        [":SavedCurriculum"],
        [":Masked"],
        [":Walk", STACKED],
        [":Endless", "env.kwargs.max_episode_steps=9"],
        [":Walk", "env.kwargs={scale: 1e4, bound: 1e4, pay: 1e4}", "policy.obs_norm=true", "policy.reward_norm=true"],
        [":GlobalNoise", "env.manager.type=subprocess"],  # A worker seeds the global generators for each episode.
    ],
    ids=" ".join,
)
def test_a_fix_or_a_harmless_likeness_raises_no_alarm(arguments):
    assert alarms(report_on(*arguments)) == {}


@pytest.mark.parametrize(
    "name", ["MountainCar-v0", "Acrobot-v1", "Blackjack-v1", "Taxi", "pendulum", "batched_cartpole", "bitflip_her"]
)
def test_stock_envs_raise_no_alarm(name):
    assert alarms(report_on(name, steps=210)) == {}


@pytest.mark.parametrize("name", ["tictactoe_selfplay", "classic/tictactoe-v3"])
def test_a_game_is_played_with_legal_moves_in_every_seat(name):
    pytest.importorskip("pettingzoo")
    report = report_on(name, steps=45)
    assert alarms(report) == {} and [side["seat"] for side in report["spaces"]] == ["player_1", "player_2"]
    assert 2 * 45 // 9 <= report["episodes"] <= 2 * 45 // 5  # A game has 5 to 9 moves.


def test_the_clock_ends_the_check_of_a_slow_env_that_never_ends():
    report = report_on(":SlowAndEndless", "--seconds", 0.2, steps="1e9")
    # The survey has a quarter of the time, and a step of both envs takes 4 ms or more.
    assert report["steps"] <= 2 * (0.05 / 0.004 + 1) and list(alarms(report)) == ["time limit"]


def test_what_a_fault_kept_from_being_tried_is_not_called_ok():
    statuses = {row["check"]: row["status"] for row in report_on(":NanObservation")["findings"]}
    assert statuses.pop("finite") == "fault" and set(statuses.values()) == {"skipped"}


def test_a_config_file_or_a_run_names_the_env_and_the_text_shows_the_cure():
    Path("run").mkdir()
    Path(write_config(env={"env_id": "tests.tools.inspecting.envs:Endless"})).rename("run/config.yaml")
    text = succeed("check", "run/config.yaml", "--steps", 5)
    assert "WARNING  time limit" in text and "Hint: Set env.kwargs.max_episode_steps." in text
    assert text.endswith("No faults, 1 warning.\n") and succeed("check", "run", "--steps", 5) == text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Cartpole-v1"], "Did you mean 'CartPole-v1'?"),
        (["cartpol_ppo"], "Did you mean 'cartpole_ppo'?"),
        (["ppo"], "names no env"),
        (["sentiment_dpo"], "no env to check"),
        (["CartPole-v1", "env.kwarg.a=1"], "env.kwargs"),
        (["CartPole-v1", "--steps", "0"], "--steps"),
    ],
)
def test_bad_input_is_refused_with_a_hint(arguments, words):
    assert words in refused("check", *arguments)
