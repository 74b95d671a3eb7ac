"""Steps many envs as columns. This is what collectors and evaluators use."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from threading import get_ident
from typing import Any

import numpy as np

from ding_like.envs.core import restore as resume
from ding_like.envs.core.seeds import check_index, env_seeds
from ding_like.envs.core.step import EnvStep, Episode
from ding_like.envs.faults import LARGEST_REWARD, as_number
from ding_like.envs.serial.runner import EnvRunner
from ding_like.envs.serial.slot import Slot
from ding_like.envs.single.returns import CONTINUES, UNDECIDED
from ding_like.spaces import ObservationError
from ding_like.utils.tree import Tree, tree_map

ResetParam = Mapping[int, Mapping[str, Any] | None]
_REWARD, _LENGTH = np.dtype(np.float32), np.dtype(np.int32)


class EnvManager(EnvRunner):
    """N envs that step together and reset as soon as they end.

    The manager never rewrites an array that it has handed out, and the caller must only read them.
    """

    def __init__(self, env_fn: Sequence[Callable[[], Any]], cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(env_fn, cfg)
        self.seeded = False
        self.inexact: list[str] = []
        """A sentence for each env that `load_state_dict` could not bring back whole."""
        self._dynamic_seed = True
        self._observations: Tree = None
        self._episode_ids = np.full(self.env_num, -1, np.int64)
        self._next_id, self._no_flags = 0, np.zeros(self.env_num, bool)

    @property
    def observations(self) -> Tree:
        """The current observations, [N, ...]."""
        if self.closed:
            self._require_open()
        return self._observations

    @property
    def episode_ids(self) -> np.ndarray:
        """For each env, a number that no other episode of this manager has; int64 [N]."""
        return self._episode_ids

    @property
    def episode_steps(self) -> np.ndarray:
        """The steps taken in each env's current episode; int32 [N]."""
        return np.array([slot.length for slot in self._slots], _LENGTH)

    def seed(self, seed: int | Sequence[int] | Mapping[int, int], dynamic_seed: bool | None = None) -> None:
        """Seed the episodes that begin from now on. Unless `dynamic_seed`, each env repeats one episode.

        `seed` is a number from which each env's seed is derived, or the envs' seeds as a list or by index.
        """
        for index, value in env_seeds(seed, self.env_num).items():
            self._slots[index].seed, self._slots[index].episodes = value, 0
        self.seeded = True
        if dynamic_seed is not None:
            self._dynamic_seed = bool(dynamic_seed)

    def launch(self, reset_param: ResetParam | None = None) -> None:
        """Build and reset the envs, unless they are running. `reset_param` is as in `reset`."""
        if self.closed:
            self._set_options(reset_param)
            self._open()
            self._reset(self._slots)

    def reset(self, reset_param: ResetParam | None = None) -> None:
        """Begin new episodes in all envs, or in those that `reset_param` names, launching them if need be.

        `reset_param` maps an index to the options of that env's resets from now on.
        """
        if self.closed:
            self.launch(reset_param)
        else:
            self._reset(self._set_options(reset_param))

    def restart(self) -> None:
        """Begin every env's sequence of episodes again from the first."""
        for slot in self._slots:
            slot.episodes = 0
        self.reset()

    def advance(self, actions: np.ndarray, active: np.ndarray | None = None) -> EnvStep:
        """Step the envs with actions on the policy's scale. Where `active` [N] is false, an env stands still."""
        return self._step(self.action_layout.to_env(actions), active)

    def cut(self, index: int) -> Episode:
        """End an env's episode now, and reset it."""
        self._require_open()
        slot = self._slot(index)
        with self._guard():
            self._watch.call = slot, "step"
            recorded = slot.host.running_return()
        episode = Episode(slot.index, slot.return_ if recorded is None else recorded, slot.length, {})
        self._reset([slot])
        return episode

    def state_dict(self) -> dict[str, Any]:
        """Return what `load_state_dict` needs to continue the current episodes. The envs are not disturbed."""
        if self._failed:  # Relaunching would pass fresh episodes off as the run's state.
            self._require_open()
        self.launch()
        return resume.save(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore each env from its own state, or else by replay. Failing both, reset it and say so in `inexact`."""
        resume.load(self, state)

    def _step(self, actions: list[Any], active: np.ndarray | None, infos: dict[int, Any] | None = None) -> EnvStep:
        """Step with actions on the envs' scale, and put every `info` into `infos` if that is given."""
        slots = self._moving_slots(actions, active)
        count, layout, watch = self.env_num, self.observation_layout, self._watch
        next_obs = layout.empty(count) if len(slots) == count else tree_map(np.ndarray.copy, self._observations)
        rewards, terminated, truncated = [0.0] * count, self._no_flags.copy(), self._no_flags.copy()
        episodes: list[Episode] = []
        (shape, dtype), array, lowest = layout.plain_form, np.ndarray, -LARGEST_REWARD
        watch.thread = get_ident()
        try:  # Not `_guard`, which would cost as much as all the bookkeeping of two envs.
            for slot in slots:
                index, log = slot.index, slot.log
                slot.length = length = slot.length + 1
                action = actions[index]
                if length <= log.limit:
                    log.record(action)  # Before the step, which may change the action in place.
                watch.call = slot, "step"
                obs, reward, terminal, cut_off, info = slot.host.step(action)
                if type(obs) is array and obs.dtype is dtype and obs.shape == shape:
                    next_obs[index] = obs
                else:
                    layout.write(next_obs, index, obs)
                if type(reward) is not float:
                    # Most continuous envs give NumPy's type.
                    reward = float(reward) if type(reward) is np.float64 else as_number(reward, "reward")
                if not lowest <= reward <= LARGEST_REWARD:
                    as_number(reward, "reward")  # Says what is wrong with it.
                rewards[index] = reward
                slot.return_ += reward
                if terminal or cut_off:
                    terminated[index], truncated[index] = bool(terminal), bool(cut_off)
                    episodes.append(slot.ended(slot.host.finish(info, terminal)))  # type: ignore[attr-defined]
                if infos is not None:
                    infos[index] = dict(info or {})
            self._finish_step(next_obs, episodes)
        except BaseException as error:
            self._fail(error)
        return EnvStep(next_obs, np.array(rewards, _REWARD), terminated, truncated, episodes)

    def _moving_slots(self, actions: list[Any], active: np.ndarray | None) -> list[Slot]:
        if self.closed:
            self._require_open()
        if len(actions) != self.env_num or (active is not None and len(active) != self.env_num):
            raise ValueError(f"Give one action, and one `active` flag if any, for each of the {self.env_num} envs.")
        return self._slots if active is None else list(compress(self._slots, np.asarray(active).tolist()))

    def _finish_step(self, next_obs: Tree, episodes: list[Episode]) -> None:
        self._refuse_non_finite(next_obs, "step")
        self._observations = next_obs
        if episodes:
            self._begin_episodes([self._slots[episode.env] for episode in episodes])
            for episode in episodes:
                if episode.info.pop(UNDECIDED, False):
                    self._watch.call = self._slots[episode.env], "reset"
                    episode.info[CONTINUES] = self._slots[episode.env].host.went_on()
        self._watch.call = None

    def _reset(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            slot.finished = 0
        with self._guard():
            self._begin_episodes(slots)

    def _begin_episodes(self, slots: Sequence[Slot]) -> None:
        layout, ids = self.observation_layout, self._episode_ids.copy()
        everywhere = len(slots) == self.env_num
        observations = layout.empty(self.env_num) if everywhere else tree_map(np.ndarray.copy, self._observations)
        for slot in slots:
            slot.begin_episode(self._dynamic_seed)
            ids[slot.index] = self._next_id
            self._next_id += 1
        self._reset_envs(slots, observations)
        self._refuse_non_finite(observations, "reset")
        self._observations, self._episode_ids = observations, ids

    def _refuse_non_finite(self, observations: Tree, phase: str) -> None:
        if found := self.observation_layout.find_non_finite(observations):
            self._watch.call = self._slots[found[0]], phase
            raise ObservationError(found[1])

    def _reset_envs(self, slots: Sequence[Slot], observations: Tree) -> None:
        for slot in slots:
            self._watch.call = slot, "reset"
            obs = slot.host.reset(slot.episode_seed, slot.episode_options)
            self.observation_layout.write(observations, slot.index, obs)

    def _set_options(self, reset_param: ResetParam | None) -> list[Slot]:
        if reset_param is None:
            return self._slots
        slots = [self._slot(index) for index in sorted(reset_param)]
        for slot in slots:
            slot.options = dict(reset_param[slot.index] or {}) or None
        return slots

    def _slot(self, index: int) -> Slot:
        return self._slots[check_index(index, self.env_num)]
