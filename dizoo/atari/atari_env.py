"""An Atari game as Mnih et al. (2015) show it to an agent."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs.parts import CONTINUES, WHOLE_LENGTH
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.extras import import_extra
from dizoo.atari.resize import AreaResize

_IN_EVALUATION = {"clip_rewards": False, "end_on_life_loss": False}
_STATE = ("_stack", "_screens", "_joystick", "_lives", "_score", "_steps", "_between_lives")


class AtariEnv(gymnasium.Env):
    """An Atari game with the standard preprocessing (Mnih et al., 2015).

    A config's evaluator turns off `clip_rewards` and `end_on_life_loss`; `make_env` builds the training env. Reported
    returns are always the true scores of whole games. A run resumes exactly, from the emulator's saved state.

    Args:
        game: The name of an ale-py ROM, such as `space_invaders`.
        noop_max: A game begins with between 1 and this many idle frames.
        frame_skip: Frames per step. The agent sees the maximum of the last two.
        screen_size: The side of the greyscale frame, which is shrunk by averaging over areas.
        frame_stack: Frames per observation. Observations are uint8, `(frame_stack, screen_size, screen_size)`, and are
            padded with the episode's first frame.
        clip_rewards: Learn from the sign of each reward.
        end_on_life_loss: Losing a life terminates the episode for learning, while the game continues.
        fire_on_reset: Press Fire at the start of an episode, if the game has that action.
        repeat_action_probability: The chance of a sticky action. The `ALE/...-v5` ids use 0.25.
        full_action_space: Use all 18 actions in place of the game's own.
        max_episode_steps: Steps after which a whole game is truncated, or -1 for no limit.
    """

    def __init__(
        self,
        game: str,
        *,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        frame_stack: int = 4,
        clip_rewards: bool = True,
        end_on_life_loss: bool = False,
        fire_on_reset: bool = True,
        repeat_action_probability: float = 0.0,
        full_action_space: bool = False,
        max_episode_steps: int | None = 27_000,
    ) -> None:
        _check_arguments(locals())
        self._library = import_extra("ale_py", "atari", "AtariEnv")
        self.ale = _load(self._library, game)
        self._switched_on = self.ale.cloneState(include_rng=True)
        self._actions = self.ale.getLegalActionSet() if full_action_space else self.ale.getMinimalActionSet()
        self._noop_max, self._frame_skip, self._stickiness = noop_max, frame_skip, repeat_action_probability
        self._clip_rewards, self._end_on_life_loss = clip_rewards, end_on_life_loss
        self._fires = fire_on_reset and self._library.Action.FIRE in self.ale.getMinimalActionSet()
        self._max_episode_steps = None if max_episode_steps == -1 else max_episode_steps
        height, width = self.ale.getScreenDims()
        self._resize = AreaResize(height, width, screen_size)
        self._screens = np.zeros((2, height, width), np.uint8)
        self._stack = np.zeros((frame_stack, screen_size, screen_size), np.uint8)
        self._joystick, self._lives, self._score, self._steps, self._between_lives = 0, 0, 0.0, 0, False
        self.observation_space = spaces.Box(0, 255, self._stack.shape, np.uint8)
        self.action_space = spaces.Discrete(len(self._actions))
        self.render_mode, self.metadata = "rgb_array", {"render_modes": ["rgb_array"], "render_fps": 60 / frame_skip}

    @staticmethod
    def create_evaluator_env_cfg(cfg: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{**cfg, "kwargs": {**(cfg.get("kwargs") or {}), **_IN_EVALUATION}}] * cfg["evaluator_env_num"]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Begin a game or, straight after a step that lost a life and ended the episode, go on with the next life."""
        super().reset(seed=seed)
        if self._between_lives:
            self._between_lives = False
        else:
            self._begin_game()
        if self._fires:
            self._play(self._library.Action.FIRE.value, self._frame_skip)
        self._lives = self.ale.lives()
        self._stack = np.repeat(self._frame(), len(self._stack), 0)
        return self._stack.copy(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self._play(self._actions[action].value, self._frame_skip)
        self._stack = np.concatenate([self._stack[1:], self._frame()])
        self._steps += 1
        lives, game_over = self.ale.lives(), self.ale.game_over()
        out_of_time = self._steps == self._max_episode_steps
        # Some games show no lives for a few frames before they are over.
        life_lost, self._lives = self._end_on_life_loss and 0 < lives < self._lives, lives
        self._between_lives = life_lost and not (game_over or out_of_time)
        info: dict[str, Any] = {"lives": lives}
        if game_over or life_lost or out_of_time:
            info |= {"eval_episode_return": self._score, CONTINUES: self._between_lives, WHOLE_LENGTH: self._steps}
        reward = float(np.sign(reward)) if self._clip_rewards else reward
        return self._stack.copy(), reward, game_over or life_lost, out_of_time, info

    def render(self) -> Any:
        """Return the whole screen in colour."""
        return self.ale.getScreenRGB()

    def state_dict(self) -> dict[str, Any]:
        emulator = self.ale.cloneState(include_rng=True).serialize()
        own = {name: getattr(self, name) for name in _STATE}
        return {**own, "_screens": self._screens.copy(), "emulator": emulator}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.ale.restoreState(self._library.ALEState(state["emulator"]))
        vars(self).update({name: state[name] for name in _STATE}, _screens=state["_screens"].copy())

    def _begin_game(self) -> None:
        self.ale.restoreState(self._switched_on)  # Otherwise a game would depend on the one before it.
        self.ale.reset_game()
        self._joystick, self._score, self._steps = 0, 0.0, 0
        self._screens[:] = self.ale.getScreenGrayscale()
        if self._noop_max:
            self._play(0, int(self.np_random.integers(1, self._noop_max + 1)))

    def _play(self, joystick: int, frames: int) -> float:
        """Hold the joystick for some frames, keep the last two screens, and return the points won."""
        reward = 0.0
        for left in reversed(range(frames)):
            # The emulator has sticky actions too, but its saved state leaves out the action that would stick.
            if not (self._stickiness and self.np_random.random() < self._stickiness):
                self._joystick = joystick
            if self.ale.game_over():
                self._screens[0] = self._screens[1]
                break
            reward += self.ale.act(self._joystick)
            if left < 2 or self.ale.game_over():
                self._screens[0] = self._screens[1]
                self.ale.getScreenGrayscale(self._screens[1])
        self._score += reward
        return reward

    def _frame(self) -> np.ndarray:
        return self._resize(np.maximum(self._screens[0], self._screens[1]))[None]


def _load(ale_py: ModuleType, game: str) -> Any:
    if game not in (games := ale_py.roms.get_all_rom_ids()):
        hint = did_you_mean(str(game).removeprefix("ALE/").partition("-")[0].lower(), games)
        raise ConfigError(f"Unknown Atari game {game!r}. Name it as its ROM is, such as space_invaders.{hint}")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(ale_py.roms.get_rom_path(game))
    return ale


def _check_arguments(given: Mapping[str, Any]) -> None:
    for name, least in {"noop_max": 0, "frame_skip": 1, "screen_size": 1, "frame_stack": 1}.items():
        if type(given[name]) is not int or given[name] < least:
            raise ConfigError(f"env.kwargs.{name} is {given[name]!r}. Give a whole number of {least} or more.")
    for name in ("clip_rewards", "end_on_life_loss", "fire_on_reset", "full_action_space"):
        if not isinstance(given[name], bool):
            raise ConfigError(f"env.kwargs.{name} is {given[name]!r}. Give true or false.")
    if not (isinstance(sticky := given["repeat_action_probability"], int | float) and 0 <= sticky < 1):
        raise ConfigError(f"env.kwargs.repeat_action_probability is {sticky!r}. Give a number from 0 to below 1.")
