"""Atari and MinAtar, from their configs."""

import sys

import numpy as np
import pytest

from ding_like.envs import create_env_manager, make_env
from ding_like.utils import ConfigError
from ding_like.utils.storage import pack, unpack
from dizoo.atari.resize import AreaResize
from tests.entry.support import result_of, succeed
from tests.envs.support import slow


@pytest.fixture
def ale():
    return pytest.importorskip("ale_py", reason='needs pip install "ding_like[atari]"')


@pytest.fixture
def minatar():
    return pytest.importorskip("minatar", reason='needs pip install "ding_like[minatar]"')


def atari(game, **kwargs):
    return {"env_id": "dizoo.atari:AtariEnv", "kwargs": {"game": game, **kwargs}}


def launched(cfg, role="collector", seed=0):
    envs = create_env_manager(cfg, role)
    envs.seed(seed)
    envs.launch()
    return envs


def play(envs, count, seed=0):
    rng = np.random.default_rng(seed)
    return [envs.advance(envs.action_layout.sample(rng, envs.env_num)) for _ in range(count)]


def one_game(envs):
    rng, steps = np.random.default_rng(0), []
    while not (steps and steps[-1].episodes):
        steps.append(envs.advance(envs.action_layout.sample(rng, 1)))
    return steps


def record(steps):
    return [
        (step.next_obs.tobytes(), *step.reward, *step.terminated, [each[:3] for each in step.episodes])
        for step in steps
    ]


def test_resizing_averages_over_areas():
    # 3 pixels into 2: the middle one counts half in each. Rows give (0, 30, 90) and (60, 90, 150).
    screen = np.array([[0, 30, 90], [0, 30, 90], [90, 120, 180]], np.uint8)
    assert AreaResize(3, 3, 2)(screen).tolist() == [[10, 70], [70, 130]]
    assert (AreaResize(210, 160, 84)(np.full((210, 160), 255, np.uint8)) == 255).all()


def test_a_frame_is_the_maximum_of_the_last_two_of_four_screens(ale):
    env, other = (make_env(atari("space_invaders", noop_max=0, fire_on_reset=False)) for _ in range(2))
    obs, _ = env.reset(seed=0)
    other.reset(seed=0)
    assert obs.shape == (4, 84, 84) and obs.dtype == np.uint8 and (obs == obs[0]).all()
    emulator, resize, flickered = other.unwrapped.ale, AreaResize(210, 160, 84), False
    for _ in range(60):
        screens = [(emulator.act(ale.Action.FIRE), emulator.getScreenGrayscale())[1] for _ in range(4)]
        before, (obs, *_) = obs, env.step(1)
        assert (obs[:3] == before[1:]).all() and (obs[3] == resize(np.maximum(*screens[2:]))).all()
        flickered |= (obs[3] != resize(screens[3])).any()
    assert flickered


def test_a_game_follows_from_its_seed_and_opens_with_1_to_30_noops(ale):
    env, starts = make_env(atari("pong", fire_on_reset=False)), []
    for seed in [*range(12), 0]:
        env.reset(seed=seed)
        emulator = env.unwrapped.ale
        starts.append((emulator.getEpisodeFrameNumber(), emulator.getRAM().tobytes()))
        env.step(2)
    noops = {frames for frames, _ in starts}
    assert starts[0] == starts[-1] and len(noops) > 5 and noops <= set(range(1, 31))


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_training_sees_lives_and_signs_but_reports_the_games_score(ale, manager):
    cfg = {**atari("space_invaders", end_on_life_loss=True, fire_on_reset=False), "manager": {"type": manager}}
    both = [launched(cfg, role) for role in ("collector", "evaluator")]
    training, evaluation = map(one_game, both)
    for envs in both:
        envs.close()
    assert [sum(step.terminated[0] for step in steps) for steps in (training, evaluation)] == [3, 1]
    points = np.array([step.reward[0] for step in evaluation])
    assert points.max() > 1 and [step.reward[0] for step in training] == np.sign(points).tolist()
    assert training[-1].episodes[0][:3] == evaluation[-1].episodes[0][:3] == (0, points.sum(), len(points))


def test_the_time_limit_cuts_a_game_however_many_lives_it_had(ale):
    steps = one_game(envs := launched(atari("breakout", end_on_life_loss=True, max_episode_steps=70)))
    assert len(steps) == envs.max_episode_steps == 70 and steps[-1].truncated[0] and not steps[-1].terminated[0]
    assert any(step.terminated[0] for step in steps)


@pytest.mark.parametrize("game", ["breakout", *slow("pong", "seaquest")])
def test_atari_resumes_exactly(ale, game):
    cfg = atari(game, end_on_life_loss=True, repeat_action_probability=0.25)
    original, restored = launched(cfg), launched(cfg, seed=1)
    for turn in range(8):
        state = unpack(pack(original.state_dict()))
        expected = record(play(original, 40, turn))
        play(restored, 3)
        restored.load_state_dict(state)
        assert record(play(restored, 40, turn)) == expected and not restored.inexact


@pytest.mark.slow
def test_minatar_resumes_exactly_though_its_actions_stick(minatar):
    cfg = {"env_id": "MinAtar/Breakout-v1", "kwargs": {"sticky_action_prob": 0.8}, "collector_env_num": 8}
    original, restored = launched(cfg), launched(cfg, seed=1)
    play(original, 50)
    restored.load_state_dict(original.state_dict())
    assert record(play(restored, 30)) == record(play(original, 30)) and not restored.inexact


@pytest.mark.parametrize(
    ("kwargs", "words"),
    [
        ({"game": "ALE/Pong-v5"}, "Did you mean 'pong'"),
        ({"game": "pong", "frame_skip": 0}, "env.kwargs.frame_skip"),
        ({"game": "pong", "clip_rewards": "no"}, "true or false"),
        ({"game": "pong", "repeat_action_probability": 25}, "below 1"),
    ],
)
def test_bad_arguments_are_refused(ale, kwargs, words):
    with pytest.raises(ConfigError, match=words):
        make_env(atari(**kwargs))


def test_a_missing_extra_names_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    monkeypatch.setattr("gymnasium.registry", {})
    for cfg, extra in ((atari("pong"), "atari"), ({"env_id": "MinAtar/Breakout-v1"}, "minatar")):
        with pytest.raises(ConfigError, match=rf"ding_like\[{extra}\]"):
            make_env(cfg)


@pytest.mark.parametrize(
    ("name", "extra", "overrides"),
    [
        pytest.param(
            "pong_ppo", "ale", ["policy.collect.n_sample=16", "policy.learn.batch_size=8"], marks=pytest.mark.slow
        ),
        pytest.param("pong_dqn", "ale", ["policy.random_collect_size=40"], marks=pytest.mark.slow),
        ("minatar_breakout_dqn", "minatar", ["policy.random_collect_size=40"]),
        pytest.param("minatar_breakout_rainbow", "minatar", ["policy.random_collect_size=40"], marks=pytest.mark.slow),
    ],
)
def test_a_config_trains_and_resumes(name, extra, overrides, request):
    request.getfixturevalue(extra)
    short = ["env.kwargs.max_episode_steps=10", "env.collector_env_num=2", "env.evaluator_env_num=1"]
    short += ["env.n_evaluator_episode=1", "runtime.executor=eager", "runtime.threads=1", "exp_name=run"]
    succeed("train", name, *short, *overrides, "max_train_iter=2")
    first = result_of("run")["train_iter"]
    succeed("resume", "run", f"max_train_iter={first + 1}")
    assert result_of("run")["train_iter"] > first >= 2
