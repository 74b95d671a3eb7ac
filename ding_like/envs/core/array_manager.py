"""What is common to the managers of one object that holds all N envs: seeds, episode ids, faults and snapshots."""

import logging
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn

import gymnasium
import numpy as np

from ding_like.envs.core.checks import RowFault
from ding_like.envs.core.restore import check_fit, saved_spaces
from ding_like.envs.core.seeds import check_index, env_seeds
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.step import EnvStep, Episode
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.faults import Hung, explain, not_running, raise_fault
from ding_like.envs.serial.manager import ResetParam
from ding_like.envs.serial.runner import make_watchdog
from ding_like.envs.single.description import Portrait, describe_env
from ding_like.spaces import ActionSpec, LiteralBox, ObservationLayout, action_spec
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, isolated_randomness
from ding_like.utils.tree import Tree, tree_map

logger = logging.getLogger(__name__)


class ArrayManager(VecEnv, ABC):
    """`EnvManager`'s columnar API, with no Python loop over the envs. Arrays that it hands out are only to be read."""

    kind: str
    """A word for the env, in errors and snapshots."""
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None

    def __init__(self, env_num: int, cfg: Mapping[str, Any] | None) -> None:
        if not isinstance(env_num, int | np.integer) or env_num < 1:
            raise ConfigError(f"The number of envs must be a whole number from 1 up, not {env_num!r}.")
        self.env_num, self.closed, self.seeded = int(env_num), True, False
        self.reward_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        self.inexact: list[str] = []
        """Why `load_state_dict` had to reset the envs, if it did."""
        self.settings = read_settings(cfg)[0]
        self._watch = make_watchdog(self.settings)
        self._seeds = [secrets.randbits(63) for _ in range(env_num)]
        self._dynamic_seed, self._failed = True, False
        self._observations: Tree = None
        self._episode_ids = np.full(env_num, -1, np.int64)
        self._lengths = np.zeros(env_num, np.int32)
        self._next_id = self._steps = 0

    @cached_property
    def _portrait(self) -> Portrait:  # type: ignore[override]
        return describe_env(self._stack(), self.max_episode_steps, (self.section or {}).get("kwargs"))

    @cached_property
    def observation_layout(self) -> ObservationLayout:
        return ObservationLayout(self.observation_space)

    @cached_property
    def action_layout(self) -> ActionSpec:
        return action_spec(self.action_space)

    @property
    def observations(self) -> Tree:
        """The current observations, [N, ...]."""
        self._require_open()
        return self._observations

    @property
    def episode_ids(self) -> np.ndarray:
        """For each env, a number that no other episode of this manager has; int64 [N]."""
        return self._episode_ids

    @property
    def episode_steps(self) -> np.ndarray:
        """The steps taken in each env's current episode; int32 [N]."""
        return self._lengths

    def adopt_bounds(self, space: gymnasium.Space) -> None:
        """Scale actions as a stored policy with this action space expects."""
        if isinstance(space, LiteralBox) and space == self.action_space:
            self.action_layout = action_spec(space)

    def held_envs(self) -> list[Any]:
        """Return the objects whose episodes this manager steps, building them if need be."""
        return []

    def seed(self, seed: int | Sequence[int] | Mapping[int, int], dynamic_seed: bool | None = None) -> None:
        """Seed the episodes that begin from now on. Unless `dynamic_seed`, each env's episodes start alike."""
        for index, value in env_seeds(seed, self.env_num).items():
            self._seeds[index] = value
        self.seeded = True
        if dynamic_seed is not None:
            self._dynamic_seed = bool(dynamic_seed)
        self._rewind()

    def launch(self, reset_param: ResetParam | None = None) -> None:
        """Reset the envs, unless they are running."""
        if self.closed:
            self.reset(reset_param)

    def reset(self, reset_param: ResetParam | None = None) -> None:
        """Begin new episodes in all envs, or in those that `reset_param` names, launching them if need be."""
        if any((reset_param or {}).values()):
            raise ConfigError(f"A {self.kind} env takes no options for its resets. Give them to its constructor.")
        mask = self._mask(range(self.env_num) if reset_param is None else list(reset_param))
        if self.closed:
            self._watch.start()
            self._open()
            self.closed = self._failed = False
            mask[:] = True
        if mask.any():
            with self._guard("reset"):
                self._begin_episodes(mask)
            self._renumber(mask)

    def restart(self) -> None:
        """Begin every env's sequence of episodes again from the first."""
        self._rewind()
        self.reset()

    @abstractmethod
    def advance(self, actions: np.ndarray, active: np.ndarray | None = None) -> EnvStep:
        """Step the envs with actions on the policy's scale. Where `active` [N] is false, an env stands still."""

    def cut(self, index: int) -> Episode:
        """End an env's episode now, and reset it."""
        self._require_open()
        index = check_index(index, self.env_num)
        episode = Episode(index, self._return_of(index), int(self._lengths[index]), {})
        self.reset({index: None})
        return episode

    def state_dict(self) -> dict[str, Any]:
        """Return what `load_state_dict` needs to continue the current episodes. The envs are not disturbed."""
        if self._failed:  # Relaunching would pass fresh episodes off as the run's state.
            self._require_open()
        self.launch()
        with self._guard("state_dict"):
            own = self._save()
        return {
            **saved_spaces(self),
            "kind": self.kind,
            "own": own,
            "observations": self._observations,
            "episode_ids": self._episode_ids,
            "lengths": self._lengths,
            "next_id": self._next_id,
            "steps": self._steps,
            "seeds": np.array(self._seeds, np.int64),
            "seeded": self.seeded,
            "dynamic_seed": self._dynamic_seed,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue the saved episodes. If that cannot be done, begin new ones and say why in `inexact`."""
        check_fit(self, state, self.kind)
        # The global generators belong to the run, which may have restored them already.
        with isolated_randomness():
            ids_used = self._next_id
            self.seed(state["seeds"].tolist(), state["dynamic_seed"])
            self.launch()
            self.seeded, self._next_id, self._steps = state["seeded"], state["next_id"], state["steps"]
            self._episode_ids, self._lengths = np.array(state["episode_ids"]), np.array(state["lengths"])
            leaves = self.observation_layout.leaves
            self._observations = tree_map(lambda _, leaf: np.array(leaf), leaves, state["observations"])
            with self._guard("load_state_dict"):
                reason = self._load(state["own"])
            if reason:
                self.inexact.append(reason)
                self._next_id = max(self._next_id, ids_used)
                self.reset()

    def close(self) -> None:
        """Close the envs. This may be called at any time, and more than once."""
        self.closed = True
        self._watch.thread = threading.get_ident()
        try:
            self._watch.call = self, "close"
            self._close()
        except (Exception, Hung) as error:  # An earlier error matters more.
            logger.warning("The %s env, in close, %s", self.kind, "hung." if type(error) is Hung else explain(error))
        finally:
            self._watch.call = None
            self._watch.stop()

    @abstractmethod
    def _stack(self) -> list[Any]:
        """Return the env's layers, from the outside in."""

    @abstractmethod
    def _open(self) -> None:
        """Make the env ready for its first reset."""

    @abstractmethod
    def _close(self) -> None: ...

    @abstractmethod
    def _rewind(self) -> None:
        """Make the next episodes the first ones of the current seeds."""

    @abstractmethod
    def _begin_episodes(self, mask: np.ndarray) -> None:
        """Reset the envs where `mask` is true, and replace `_observations` and `_lengths`."""

    @abstractmethod
    def _return_of(self, index: int) -> float: ...

    @abstractmethod
    def _save(self) -> dict[str, Any]: ...

    @abstractmethod
    def _load(self, state: Mapping[str, Any]) -> str | None:
        """Undo `_save`, or return the reason why the envs must be reset instead."""

    def _joint_seed(self, name: str, rank: int = 0) -> int:
        """One seed for all the envs."""
        return derive_seed(0, str(self._seeds), name, rank)

    def _mask(self, indices: Sequence[int]) -> np.ndarray:
        mask = np.zeros(self.env_num, bool)
        mask[[check_index(index, self.env_num) for index in indices]] = True
        return mask

    def _renumber(self, mask: np.ndarray) -> None:
        ids, count = self._episode_ids.copy(), int(np.count_nonzero(mask))
        ids[mask] = np.arange(self._next_id, self._next_id + count)
        self._episode_ids, self._next_id = ids, self._next_id + count

    def _before_step(self, actions: np.ndarray, active: Any) -> np.ndarray | None:
        """Return `active` as booleans, or None if every env moves."""
        self._require_open()
        if len(actions) != self.env_num or (active is not None and np.shape(active) != (self.env_num,)):
            raise ValueError(f"Give one action, and one `active` flag if any, for each of the {self.env_num} envs.")
        return None if active is None or np.all(active) else np.asarray(active, bool)

    def _require_open(self) -> None:
        if self.closed:
            raise not_running(self._failed)

    @contextmanager
    def _guard(self, phase: str) -> Iterator[None]:
        """Blame whatever the block raises, and a hang, on the env."""
        self._watch.thread, self._watch.call = threading.get_ident(), (self, phase)
        try:
            yield
            self._watch.call = None
        except BaseException as error:
            self.fail(error, phase)

    def fail(self, error: BaseException, phase: str) -> NoReturn:
        self._watch.call, self._failed = None, True
        self.close()
        who = f"Env {error.row}" if isinstance(error, RowFault) else f"The {self.kind} env"
        if phase == "step":
            within = f" (step {self._lengths[error.row] + 1} of its episode)" if isinstance(error, RowFault) else ""
            when = f"at step {self._steps + 1}{within}"
        elif phase == "constructor":
            when = "in its constructor"
        else:
            when = f"in {phase} {f'after step {self._steps}' if self._steps else 'before step 1'}"
        raise_fault(error, f"{who}, {when},", phase, self._watch.timeouts[phase])
