"""Recording the episodes of `ding-like eval --video`."""

import ctypes.util
import inspect
import logging
import os
import sys
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from ding_like.config.schema import PLAIN_MANAGERS
from ding_like.envs.core.settings import read_settings
from ding_like.envs.single.adapter import every_layer
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.tools.video_file import VideoFile
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.streams import isolated_randomness

_USUAL_FPS = 30
_NAMED = GivenEnvs()
_HINT = "Let the env's render() return an RGB array [H, W, 3], as with render_mode='rgb_array', or leave out the video."
_MUJOCO_HINT = "For MuJoCo, set MUJOCO_GL=egl or MUJOCO_GL=osmesa, and install that system library."

Frame = tuple[np.ndarray, float] | EnvError


class RecordedEnvs:
    """The evaluator's manager, with its envs in this process and playing in turn, so that no frame has to wait.

    Each env keeps its seed and its share of the episodes, and so the scores are those of playing side by side.
    """

    def __init__(self, env_cfg: dict[str, Any], video: VideoFile, source: GivenEnvs = _NAMED) -> None:
        for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(name, "dummy")
        frames: list[Frame] = []
        section, wrappers = _rendering(_in_this_process(env_cfg, source), source), env_cfg.get("env_wrapper")
        # A function, as the section is copied for each env and they must all fill this list.
        section["env_wrapper"] = [*(wrappers if isinstance(wrappers, list) else []), lambda env: _Camera(env, frames)]
        vars(self).update(_envs=source.manager(section, "evaluator"), _video=video, _frames=frames)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._envs, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._envs, name, value)

    def advance(self, actions: np.ndarray, active: np.ndarray) -> Any:
        step = self._envs.advance(actions, np.arange(len(active)) == active.argmax())
        if not self._frames:
            raise ConfigError(
                "The env cannot be recorded, as its class drops env.env_wrapper. Pass cfg on to its base class."
            )
        for frame in self._frames:
            if isinstance(frame, EnvError):
                raise frame
            self._video.write(*frame)
        self._frames.clear()
        return step


def _in_this_process(env_cfg: dict[str, Any], source: GivenEnvs) -> dict[str, Any]:
    kind = read_settings(env_cfg["manager"])[0].type
    if kind not in PLAIN_MANAGERS:
        logging.getLogger("ding_like").warning(
            "The video shows Gymnasium's single env, whose episodes may differ from those of env.manager.type=%s.", kind
        )
    section = env_cfg | {"manager": env_cfg["manager"] | {"type": "base"}}
    with isolated_randomness(), closing(source.manager(section, "evaluator")) as manager:
        if manager.manager_type is None:
            raise ConfigError(
                "A batched or vector env cannot be recorded. Name a single env with the same spaces, as in "
                "env.type=null env.env_id=CartPole-v1."
            )
    return section


def _rendering(env_cfg: dict[str, Any], source: GivenEnvs) -> dict[str, Any]:
    """Ask for frames, unless the env refuses the argument: it may well render without it."""
    if not source.takes_kwargs:
        return dict(env_cfg)
    asking = env_cfg | {"kwargs": env_cfg["kwargs"] | {"render_mode": "rgb_array"}}
    try:
        with isolated_randomness():
            source.single(asking).close()
    except Exception as error:  # The manager meets any other fault again, and reports it.
        if "render_mode" in str(error):
            return dict(env_cfg)
    return asking


class _Camera(gymnasium.Wrapper):
    """Renders from inside the manager, which resets an env before its last frame could be seen from outside."""

    def __init__(self, env: gymnasium.Env, frames: list[Frame]) -> None:
        super().__init__(env)
        self._frames, self._is_fresh, layers = frames, True, every_layer(env)
        rates = ((getattr(layer, "metadata", None) or {}).get("render_fps") for layer in layers)
        self._fps = float(next(filter(None, rates), _USUAL_FPS))
        # A BaseEnv has no render() to pass the call on to the env that it holds.
        start = max((place + 1 for place, layer in enumerate(layers[:-1]) if not hasattr(layer, "render")), default=0)
        self._outermost, self._innermost = layers[start], layers[-1]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._is_fresh = True  # Rendered only with a step, as this episode may never be played.
        return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> Any:
        if self._is_fresh:
            self._is_fresh = False
            self._frames.append(self._capture())
        result = self.env.step(action)
        self._frames.append(self._capture())
        return result

    def _capture(self) -> Frame:
        """A fault is returned, as the manager would blame a raised one on the env's step."""
        name, render = type(self._innermost).__name__, getattr(type(self._innermost), "render", None)
        if render is None or (render is gymnasium.Env.render and not _draws(self._outermost)):
            return EnvError(f"{name} cannot be recorded: it has no render(). {_HINT}")
        if hasattr(self._innermost, "mujoco_renderer") and not _find_opengl():
            return EnvError(f"{name} cannot be recorded: there is no screen. {_MUJOCO_HINT}")
        try:
            is_old = "mode" in inspect.signature(render).parameters
            drawn = self._innermost.render(mode="rgb_array") if is_old else self._outermost.render()
        except Exception as error:
            fault = EnvError(
                f"{name} cannot be recorded: render() raised {type(error).__name__}: {error}. {_hint_for(error)}"
            )
            fault.__cause__ = error
            return fault
        if (frame := _as_rgb(drawn)) is None:
            what = f"an array {drawn.shape}" if isinstance(drawn, np.ndarray) else f"{drawn!r:.60}"
            return EnvError(f"{name} cannot be recorded: render() gave {what}. {_HINT}")
        return frame, self._fps


def _draws(env: object) -> bool:
    """Whether a wrapper has a render() of its own."""
    passive = ("gymnasium.", "ding_like.")
    return any(not type(layer).render.__module__.startswith(passive) for layer in every_layer(env))


def _find_opengl() -> bool:
    """Choose MuJoCo's backend, and say whether it can draw. Without a screen, the default aborts the process."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return True
    if "MUJOCO_GL" not in os.environ and ctypes.util.find_library("EGL"):
        os.environ["MUJOCO_GL"] = "egl"
    return os.environ.get("MUJOCO_GL") in ("egl", "osmesa")


def _hint_for(error: Exception) -> str:
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        return 'Run: pip install "ding_like[video]"'
    return _MUJOCO_HINT if "GL" in str(error) else _HINT


def _as_rgb(drawn: object) -> np.ndarray | None:
    """Return a copy as bytes [H, W, 3] of a grey, RGB or RGBA picture, whose floats run from 0 to 1."""
    if isinstance(drawn, list | tuple):  # Several frames, or text.
        return None
    frame = np.asarray(drawn)
    frame = frame[..., None] if frame.ndim == 2 else frame
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size or frame.dtype.kind not in "iuf":
        return None
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = (frame * 255).round()
    return np.broadcast_to(frame[..., :3].clip(0, 255), (*frame.shape[:2], 3)).astype(np.uint8)
