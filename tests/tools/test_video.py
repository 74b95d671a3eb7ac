"""`ding-like eval --video`."""

import json
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ding_like.policy.memory import Memory
from ding_like.tools.video_file import VideoFile
from ding_like.utils.errors import ConfigError
from tests.entry.support import TINY, copy_tiny_run, refused, succeed, write_config
from tests.paths import ROOT

ffmpeg = pytest.importorskip("imageio_ffmpeg")
ENVS = "env.env_id=tests.tools.rendering_envs"


@pytest.fixture
def run():
    return copy_tiny_run()


def watch(file):
    """Return the frames [T, H, W, 3] and their rate."""
    about, *frames = ffmpeg.read_frames(file)
    width, height = about["size"]
    return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, height, width, 3), about["fps"]


def scored(*arguments):
    return json.loads(succeed("eval", *arguments, "--json"))


@pytest.mark.parametrize(("file", "manager"), [("a.mp4", "base"), ("new/a.gif", "subprocess")])
def test_each_episode_is_shown_whole_and_scores_as_without_a_video(run, file, manager):
    arguments = run, f"{ENVS}:Bar", "env.evaluator_env_num=2", f"env.manager.type={manager}", "--episodes", 5
    plain, recorded = scored(*arguments), scored(*arguments, "--video", file)
    frames, fps = watch(file)
    assert recorded == plain | {"video": file, "frames": len(frames)} and plain["return_std"] > 0 and fps == 10
    steps, lengths = (frames[:, 2, 100, :2] / 40).round().astype(int).T
    episodes = lengths[steps == 0]
    # From the reset to the last step, and never mixed with the other env's.
    assert len(episodes) == 5 and steps.tolist() == [step for length in episodes for step in range(length + 1)]


@pytest.mark.slow
def test_a_recurrent_policy_remembers_nothing_of_waiting_for_its_turn(monkeypatch):
    policy = {"type": "r2d2", "collect": {"n_sample": 1}, "learn": {"update_per_collect": 1, "batch_size": 2}}
    succeed("train", write_config(TINY | {"policy": policy}), "env.n_evaluator_episode=0", "max_env_step=1")
    states, step = [], Memory.step
    monkeypatch.setattr(Memory, "step", lambda self, *given: states.append(self.state.copy()) or step(self, *given))
    scored("run", f"{ENVS}:Bar", "env.evaluator_env_num=2", "--episodes", 2, "--video", "a.gif")
    # The first env plays at least two steps, and the second then begins with an empty memory.
    assert states[1][0].any() and not states[2][1].any() and states[-1][1].any()


def test_an_old_envs_small_grey_floats_are_enlarged(run):
    count = scored(run, f"{ENVS}:Old", "--episodes", 1, "--video", "a.mp4")["frames"]
    frames, fps = watch("a.mp4")
    assert frames.shape == (count, 100, 200, 3) and fps == 30
    np.testing.assert_allclose(frames.mean((1, 2, 3)), 255 / 5 * np.arange(count), atol=3)


def test_a_base_env_is_recorded_through_the_env_that_it_holds(run):
    scored(run, f"{ENVS}:Holder", "--episodes", 1, "--video", "a.gif")
    assert watch("a.gif")[0][:3, 0, 0, 0].tolist() == [0, 40, 80]


@pytest.mark.parametrize("env", [(), ("env.type=cartpole", "env.env_wrapper=[RecordEpisodeStatistics]")])
def test_cartpole_needs_no_screen(run, env, monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.delenv("DISPLAY", raising=False)
    result = scored(run, *env, "env.kwargs.max_episode_steps=4", "--episodes", 1, "--video", "a.mp4")
    frames, fps = watch("a.mp4")
    assert result["return_mean"] == 4 and frames.shape == (5, 400, 600, 3) and fps == 50
    assert frames[0, 0, 0].min() > 240 and frames[0, 305, 300].max() < 20  # White, with a black cart.


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ((f"{ENVS}:Blind",), "Blind cannot be recorded: it has no render()"),
        ((f"{ENVS}:Bar", "env.kwargs.fault=none"), "render() gave None"),
        ((f"{ENVS}:Bar", "env.kwargs.fault=raise"), "render() raised ZeroDivisionError"),
        ((f"{ENVS}:Bar", "env.kwargs.fault=size"), "change from (5, 201, 3) to (4, 201, 3)"),
        (("env.type=batched_cartpole", "env.env_id=null"), "Name a single env"),
    ],
)
def test_an_env_that_cannot_be_recorded_leaves_the_old_file(run, env, reason):
    Path("out").mkdir()
    Path("out/a.mp4").write_text("old")
    assert reason in refused("eval", run, *env, "--video", "out/a.mp4", "--force")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a screen.")
def test_mujoco_is_not_asked_to_draw_where_that_would_abort_the_process(run, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    assert "MUJOCO_GL=egl" in refused("eval", run, f"{ENVS}:Physics", "--video", "a.mp4")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: f"lib{name}.so")
    succeed("eval", run, f"{ENVS}:Physics", "--video", "a.mp4")
    assert os.environ.pop("MUJOCO_GL") == "egl"


def test_bad_requests_are_refused_before_the_run_is_opened(monkeypatch):
    Path("file").touch()
    assert "ends in .mp4 or .gif" in refused("eval", "absent", "--video", "a.avi")
    assert "Cannot write file/a.mp4" in refused("eval", "absent", "--video", "file/a.mp4")
    assert "no env to record" in refused("eval", ROOT / "tests/fixtures/language_v2/run", "--video", "a.mp4")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert "ding_like[video]" in refused("eval", "absent", "--video", "a.mp4")


def test_a_failure_of_ffmpeg_is_an_error(monkeypatch):
    Path("ffmpeg").write_text("#!/bin/sh\ncat >/dev/null\necho No space left >&2\nexit 3\n")
    Path("ffmpeg").chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(Path("ffmpeg").absolute()))
    with pytest.raises(ConfigError, match="status 3 No space left"), VideoFile(Path("a.mp4")) as video:
        video.write(np.zeros((2, 2, 3), np.uint8), 30)
    assert not Path("a.mp4").exists()


@pytest.mark.parametrize("file", ["a.mp4", "a.gif"])
def test_frames_are_not_kept(file):
    tracemalloc.start()
    with VideoFile(Path(file)) as video:
        for shade in range(50):
            video.write(np.full((100, 200, 3), 5 * shade, np.uint8), 25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(watch(file)[0]) == 50 and peak < 10 * 100 * 200 * 3


@pytest.mark.slow
def test_atari_shows_its_screen_in_colour():
    pytest.importorskip("ale_py")
    env = {"type": "atari", "kwargs": {"game": "pong", "max_episode_steps": 3}, "n_evaluator_episode": 0}
    succeed("train", write_config(env=env, max_env_step=16), "policy.other.replay_buffer.replay_buffer_size=64")
    scored("run", "--episodes", 1, "--video", "a.mp4")
    frames, fps = watch("a.mp4")
    assert frames.shape == (4, 210, 160, 3) and fps == 60 / 4 and np.ptp(frames, axis=3).max() > 50
