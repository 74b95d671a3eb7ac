"""The base class of every env manager."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ding_like.envs.core.checks import (
    active_flags,
    checked_observations,
    checked_rewards,
    column,
    one_for_each,
    with_rows,
)
from ding_like.envs.core.fault_log import FaultLog
from ding_like.envs.core.loan import Loan
from ding_like.envs.core.measured import Measured
from ding_like.envs.core.restore import check_fit, saved_spaces
from ding_like.envs.core.restoring import Restoring
from ding_like.envs.core.seeds import Seed, Seeds, check_index
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.step import EnvStep, Episode, PureStep, whole_episodes
from ding_like.envs.core.watchdog import Watchdog
from ding_like.envs.faults import not_running
from ding_like.envs.single.hazards import warn_of_hazard
from ding_like.envs.single.returns import Info, reported_return
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import State
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import ArrayTree, tree_map

ActionsT = TypeVar("ActionsT")
"""The form in which `_step` takes actions. Unless a subclass overrides `_to_env`, an array [N, ...]."""
ResetParam = Mapping[int, Mapping[str, object] | None]


class VecEnv(Restoring, Measured, Generic[ActionsT]):
    """The base class of managers: N envs that step together, and reset as soon as they end.

    `create_env_manager` has an example, and the top of this package's page shows how to write a subclass. An exception
    in a subclass's method closes the envs and becomes an `EnvError`. Under `max_faults`, the envs are reopened instead.

    Do not modify the arrays that a manager returns. It never overwrites them, but may return the same one twice.
    """

    kind: ClassVar[str] = "custom"
    """A word for the envs in errors. A snapshot loads only into a manager of the same kind."""
    in_process: ClassVar[bool] = True
    """False if the envs are in other processes, which the subclass times out itself."""
    manager_type: ClassVar[str | None] = None
    """The `env.manager.type` that runs any list of plain envs in this way. None if one object holds all the envs."""
    pure_step: PureStep | None = None
    """The step as a function without side effects, if the envs can be written so."""
    _saved_counters: ClassVar[tuple[str, ...]] = ("lengths", "returns", "begun", "episode_seeds")

    def __init__(self, env_num: int, cfg: Mapping[str, object] | None = None) -> None:
        """`cfg` is the config's `env.manager`."""
        if not isinstance(env_num, int | np.integer) or env_num < 1:
            raise ConfigError(f"The number of envs must be a whole number from 1 up, not {env_num!r}.")
        super().__init__()
        self.env_num, self.closed, self._failed = int(env_num), True, False
        self.settings, self._episode_num = read_settings(cfg)
        self.seeds, self.faults = Seeds(self.env_num), FaultLog(self.settings.max_faults)
        if self.faults.limit and not self.survives_faults:
            raise ConfigError(f"A {self.kind} env cannot be rebuilt during a run. Remove env.manager.max_faults.")
        self.inexact: list[str] = []
        """A sentence for each thing that `load_state_dict` could not bring back."""
        self.lost_state: list[str] = []
        """The entries of `inexact` about state that lasts across episodes."""
        self.episode_ids = np.full(self.env_num, -1, np.int64)
        """For each env, a number that no other episode of this manager has; int64 [N]."""
        # These two are only ever written in place, so a subclass may keep views of them.
        self._lengths, self._returns = np.zeros(self.env_num, np.int32), np.zeros(self.env_num)
        self._observations: ArrayTree = {}
        self._next_id = self._steps = 0
        self._watch = Watchdog(self.settings)
        self.loan: Loan | None = None
        """Set if the user built the envs, and keeps them between runs."""
        self._lives_on = False

    @property
    def observations(self) -> ArrayTree:
        """The current observations, [N, ...]."""
        if self.closed:
            raise not_running(self._failed)
        return self._observations

    @property
    def episode_steps(self) -> np.ndarray:
        """The steps taken in each env's current episode; int32 [N]."""
        return self._lengths.copy()

    @property
    def seeded(self) -> bool:
        """Whether the envs have been given a seed."""
        return self.seeds.given

    @property
    def dynamic_seed(self) -> bool:
        """False if each env repeats one episode."""
        return self.seeds.dynamic

    def seed(self, seed: Seed, dynamic_seed: bool | None = None) -> None:
        """Seed the episodes that begin from now on. With `dynamic_seed=False`, each env repeats one episode.

        `seed` is one number for all envs, or a list or dict with one for each. An episode's seed is derived from its
        env's seed and the episode's number.
        """
        self.seeds.set(seed, dynamic_seed)
        self._rewind()

    def launch(self, reset_param: ResetParam | None = None) -> None:
        """Build and reset the envs, unless they are running. `reset_param` is as in `reset`."""
        if self.closed:
            self.reset(reset_param)

    def reset(self, reset_param: ResetParam | None = None) -> None:
        """Begin new episodes, launching the envs if necessary.

        `reset_param` maps env indices to options for their resets from now on, and only those envs are reset. For
        batched and vector envs, give None in place of the options.
        """
        named = sorted(check_index(index, self.env_num) for index in reset_param or ())
        self._set_options(reset_param or {})
        indices = list(range(self.env_num)) if self.closed or reset_param is None else named
        if self.closed:
            self._build_envs()
            for hazard in self.hazards:
                warn_of_hazard(str(hazard))
            self.closed = self._failed = False
        if indices:
            self._begin_episodes(indices)

    def restart(self) -> None:
        """Go back to each env's first episode, so that every evaluation plays the same episodes."""
        self.faults.restart()
        self.seeds.rewind()
        self._rewind()
        self.reset()

    def advance(self, actions: ArrayTree, active: np.ndarray | None = None) -> EnvStep:
        """Step the envs, and reset those that end. Envs whose flag in `active` `[N]` is false do not step.

        `actions` are on the policy's scale, which `ding_like.spaces` describes.
        """
        step = self._advance(self._to_env(actions), active)
        if step.episodes:
            step.episodes[:] = whole_episodes(step.episodes)
        return step

    def cut(self, index: int) -> Episode:
        """End an env's episode now, reset the env, and return the episode's record."""
        self._require_open()
        index = check_index(index, self.env_num)
        with self._guard("step", index):
            recorded = self._recorded_return(index)
        return_, length = self._returns.item(index) if recorded is None else recorded, self._lengths.item(index)
        episode = self._measured(Episode(index, return_, length, {}))
        self._begin_episodes([index])
        return episode

    def state_dict(self) -> State:
        """Return what `load_state_dict` needs to continue the current episodes. The envs are not disturbed."""
        if self._failed:  # Relaunching would pass fresh episodes off as the run's state.
            raise not_running(True)
        self.launch()
        with self._guard("state_dict"):
            own = self._save()
        counters, seeds = self._counters(), self.seeds
        state = {name: counters[name].copy() for name in self._saved_counters} | saved_spaces(self)
        state |= {"seeds": np.array(seeds.of_envs), "seeded": seeds.given, "dynamic_seed": seeds.dynamic}
        state |= {"observations": self._observations, "episode_ids": self.episode_ids, "next_id": self._next_id}
        state |= self._measures_state() | ({"faults": self.faults.count} if self.faults.count else {})
        if self.loan:
            self.loan.note(self._point())
        return self._to_stored(state | {"kind": self.kind, "steps": self._steps, "own": own} | self._saved_orders())

    def load_state_dict(self, state: State) -> None:
        """Continue the saved episodes. An env that cannot be restored is reset, and `inexact` says why."""
        state = self._from_stored(state)
        check_fit(state, self.kind, self.env_num, self)
        # The global generators belong to the run, which may have restored them already.
        with isolated_randomness():
            ids_used, was_open = self._next_id, not self.closed
            self._lives_on = self.loan is not None and self.loan.lives_on(was_open)
            if self._lives_on and was_open and self._point() == (state["steps"], state["next_id"]):
                return
            self.faults.count = state.get("faults", 0)
            self.seed(list(state["seeds"]), state["dynamic_seed"])
            if self._lives_on:  # A reset would move them.
                self._build_envs()
                self.closed = False
            self.launch(state.get("options"))
            self.seeds.given, self._next_id, self._steps = state["seeded"], state["next_id"], state["steps"]
            self.episode_ids, leaves = np.array(state["episode_ids"]), self.observation_layout.leaves
            self._observations = tree_map(lambda _, leaf: np.array(leaf), leaves, state["observations"])
            for name in self._saved_counters:
                self._counters()[name][:] = state[name]
            self._load_measures(state)
            orders = self._keeping_orders(state, was_open) if self._lives_on else self._loading_orders(state)
            with orders, self._guard("load_state_dict"):
                reasons = self._load(state["own"])
            if reasons:
                self._next_id = max(self._next_id, ids_used)
                self._begin_anew(reasons)

    def release(self) -> None:
        """Close the envs at the end of a run, unless the user passed this manager in and still owns it."""
        if self.loan and self.loan.with_manager:
            self._watch.stop()
        else:
            self.close()

    def close(self) -> None:
        """Close the envs, allowing each 3 seconds. This may be called at any time, and more than once."""
        self.closed, self._is_built = True, False
        try:
            self._watch.close(self._close, self._name(None))
        finally:
            self._watch.stop()

    # What a subclass writes, with `_describe`.

    @abstractmethod
    def _reset(self, indices: list[int]) -> object:
        """Reset these envs, each with the seed `self.seeds.next(index)`, and return the observations of all N."""

    @abstractmethod
    def _step(self, actions: ActionsT, active: np.ndarray | None) -> EnvStep:
        """Step the envs that are `active`, or all if that is None, and return `self._record(...)`. Reset none."""

    @abstractmethod
    def _save(self) -> State:
        """Return the envs' own state, as arrays and plain data that later steps do not change."""

    @abstractmethod
    def _load(self, state: State) -> str | dict[int, str] | None:
        """Undo `_save`. If envs must be reset instead, return why: one reason for all of them, or one by index."""

    def _open(self) -> None:
        """Get ready for the first reset."""

    def _close(self) -> None:
        """Release what the envs hold. This may be called at any time, and more than once."""

    # What a subclass may replace.

    def _to_env(self, actions: ArrayTree) -> ActionsT:
        """Check actions on the policy's scale, and return them for `_step`: by default, in the envs' units."""
        return one_for_each(self.action_layout.scale(actions), self.env_num)  # type: ignore[return-value]

    def _checked(self, observations: object) -> ArrayTree:
        """Return N observations as they are stored, in arrays of their own."""
        return checked_observations(self.observation_layout, observations, self.env_num)

    def _reset_ended(self, step: EnvStep, indices: list[int]) -> ArrayTree:
        """Return the observations with which the envs go on after a step that has ended these episodes."""
        return self._checked(self._reset(indices))

    def _reset_again(self, indices: list[int]) -> ArrayTree:
        return self._checked(self._reset(indices))

    def _recorded_return(self, index: int) -> float | None:
        """Return an episode's return so far, if the env knows it better than the sum of the rewards."""

    def _rewind(self) -> None:
        """Called when the seeds have been set or rewound."""

    def _set_options(self, options: ResetParam) -> None:
        if any(options.values()):
            raise ConfigError(f"A {self.kind} env takes no options for its resets. Give them to its constructor.")

    def _to_stored(self, state: State) -> State:
        """Rearrange a snapshot, for a kind whose layout was released in another form. `_from_stored` undoes it."""
        return state

    def _from_stored(self, stored: State) -> State:
        return stored

    # What a subclass calls.

    def _record(
        self,
        next_obs: object,
        reward: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        active: np.ndarray | None,
        infos: Mapping[int, Info] | None = None,
    ) -> EnvStep:
        """Check and count a step's columns [N, ...]. `active` is `_step`'s; `infos` are by env.

        Without `info_keys` or `extras`, only the infos of the envs that ended are read.
        """
        count = self.env_num
        observations, reward = self._checked(next_obs), checked_rewards(reward, count, np.float64)
        flags = column(terminated, count, "terminated").astype(bool), column(truncated, count, "truncated").astype(bool)
        return self._count(observations, reward, *flags, active, infos or {})

    def _count(
        self,
        observations: ArrayTree,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        active: np.ndarray | None,
        infos: Mapping[int, Info],
    ) -> EnvStep:
        """`_record` for columns that are checked and are the manager's to keep."""
        if active is not None:
            observations = with_rows(self._observations, active, observations)
            reward, terminated, truncated = np.where(active, reward, 0.0), terminated & active, truncated & active
        extras = None if self._meter is None else self._meter.take(active, infos)
        self._returns += reward
        ended = (terminated | truncated).nonzero()[0].tolist()
        episodes = [self._ended(index, infos.get(index)) for index in ended]
        self._lengths += 1 if active is None else active
        step = EnvStep(observations, reward.astype(np.float32), terminated, truncated, episodes)
        if extras:
            step.extras = extras
        return step

    def _ended(self, index: int, info: Info | None) -> Episode:
        """Return the record of an episode whose last step is in `_returns`, but not yet in `_lengths`."""
        self._watch.call, info = (index, "step"), dict(info or {})
        return Episode(index, reported_return(info, self._returns.item(index)), self._lengths.item(index) + 1, info)

    def _require_open(self) -> None:
        if self.closed:
            raise not_running(self._failed)

    # The bookkeeping.

    def _advance(self, actions: ActionsT, active: np.ndarray | None) -> EnvStep:
        """`advance` with the actions that `_step` takes. It also lists the parts of episodes, such as lives."""
        if self.closed:
            raise not_running(self._failed)
        if active is not None:
            active = active_flags(active, self.env_num)
        watch = self._watch
        self._steps += 1
        watch.begin(None, "step")
        try:  # Not `_guard`, which would cost as much as all the bookkeeping of two envs.
            try:
                step = self._step(actions, active)
            except BaseException as error:
                step = self._lose_step(error)
            if not isinstance(step, EnvStep):
                raise TypeError(f"_step must return self._record(...), not a {type(step).__name__}")
            self._observations = step.next_obs
            if step.episodes or self.faults.broken:
                self._renumber(indices := [episode.env for episode in step.episodes])
                watch.begin(None, "reset")
                if self.faults.limit:
                    self._reset_after(step, partial(self._reset_ended, step, indices))
                else:
                    self._observations = self._reset_ended(step, indices)
                step.episodes[:] = map(self._measured, step.episodes)  # Only a reset shows which were mere parts.
            watch.call = None
        except BaseException as error:
            self._fail(error)
        return step

    def _lose_step(self, error: BaseException) -> EnvStep:
        """Return a step in which all envs stand still, if the fault is survived. Some may have moved, unseen."""
        self._tolerate(error, of_all=True)
        nowhere = np.zeros(self.env_num, bool)
        step = self._count(self._observations, np.zeros(self.env_num), nowhere, nowhere, nowhere, {})
        step.lost = list(range(self.env_num))
        return step

    def _begin_episodes(self, indices: list[int]) -> None:
        self._drop_episodes(indices)
        with self._guard("reset"):
            self._reset_or_mend(indices, lambda: self._checked(self._reset(indices)))

    def _drop_episodes(self, indices: list[int]) -> None:
        self._renumber(indices)
        if self._meter is not None:
            self._meter.clear(indices)

    def _renumber(self, indices: list[int]) -> None:
        self.episode_ids = self.episode_ids.copy()
        for index in indices:
            self.episode_ids[index], self._lengths[index], self._returns[index] = self._next_id, 0, 0.0
            self._next_id += 1

    def _counters(self) -> dict[str, np.ndarray]:
        begun, seeds = self.seeds.begun, self.seeds.of_episodes
        return {"lengths": self._lengths, "returns": self._returns, "begun": begun, "episode_seeds": seeds}
