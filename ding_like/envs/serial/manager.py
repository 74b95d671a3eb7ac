"""Steps plain envs one after another, and returns their results as columns."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ding_like.envs.core import action_log
from ding_like.envs.core.checks import one_for_each, require_finite
from ding_like.envs.core.restore import Replayed, ReplayError
from ding_like.envs.core.step import EnvStep
from ding_like.envs.core.vec_env import ResetParam
from ding_like.envs.faults import LARGEST_REWARD, NonFiniteError, as_number, invalid_observation
from ding_like.envs.serial.hosts import HostedEnvs, Slot
from ding_like.envs.single.env_state import same_layers
from ding_like.envs.single.returns import CONTINUES, UNDECIDED
from ding_like.executor.c import extension
from ding_like.utils.state import State
from ding_like.utils.tree import ArrayTree, copy_arrays, tree_map

Stepper = tuple[int, Callable[[Any], Any], Callable[[Any], None], int]
"""An env's index and `step`, and its action log's `record` and limit."""

_STORED_COUNTERS = {"lengths": "length", "returns": "return_", "begun": "episodes", "episode_seeds": "episode_seed"}
_STORED_OF_SLOTS = ("options", "episode_options", "finished")


class EnvManager(HostedEnvs):
    _infos: dict[int, dict[str, Any]] | None = None
    """While this is a dict, a step puts every env's `info` into it."""

    def _open(self) -> None:
        super()._open()
        self._no_rewards, self._no_flags = np.zeros(self.env_num, np.float32), np.zeros(self.env_num, bool)
        self._steppers = self._bound_steppers()

    def _bound_steppers(self) -> tuple[Stepper, ...]:
        return tuple((slot.index, slot.host.step, slot.log.record, slot.log.limit) for slot in self._slots)

    def _rebuild(self, group: list[int]) -> None:
        super()._rebuild(group)
        self._steppers = self._bound_steppers()

    def _close(self) -> None:
        self._steppers = ()
        super()._close()

    def _to_env(self, actions: ArrayTree) -> list[object]:
        listed = self.action_layout.to_env(actions)
        return listed if len(listed) == self.env_num else one_for_each(listed, self.env_num)

    def _step(self, actions: list[object], active: np.ndarray | None) -> EnvStep:
        """This checks and counts env by env, which for a few envs is quicker than `_record`."""
        layout, watch, lengths, no_flags = self.observation_layout, self._watch, self._lengths, self._no_flags
        next_obs = self._observations.copy() if layout.is_plain else copy_arrays(self._observations)
        step = EnvStep(next_obs, self._no_rewards.copy(), no_flags.copy(), no_flags.copy(), [])
        moving = self._steppers if active is None else tuple(compress(self._steppers, active.tolist()))
        while True:
            try:
                if extension.step_envs and layout.is_plain and self._infos is None and self._meter is None:
                    arguments = moving, actions, watch, self._store, step, lengths, self._returns, LARGEST_REWARD
                    if extension.step_envs(*arguments):
                        return step
                else:
                    for index, step_env, log_action, log_limit in moving:
                        if lengths.item(index) < log_limit:
                            log_action(actions[index])  # Before the step, which may change the action in place.
                        watch.call = index, "step"
                        self._store(step, index, step_env(actions[index]))
                if found := layout.find_non_finite(next_obs):
                    lengths[found[0]] -= 1  # A step that fails is not counted.
                    raise invalid_observation(*found, NonFiniteError)
                break
            except BaseException as error:
                moving = self._leave_out(error, step, moving)
        if self._meter is not None:
            step.extras = self._meter.take(active)
        return step

    def _leave_out(self, error: BaseException, step: EnvStep, moving: tuple[Stepper, ...]) -> tuple[Stepper, ...]:
        """Take the envs that have failed out of a step, if that is survived. Returns those that have yet to move."""
        last = (self._watch.call or (None,))[0]
        while True:
            self._tolerate(error)
            step.lost = lost = sorted(self.faults.broken)
            tree_map(lambda new, old: new.__setitem__(step.lost, old[step.lost]), step.next_obs, self._observations)
            step.reward[lost] = step.terminated[lost] = False
            step.episodes[:] = [episode for episode in step.episodes if episode.env not in lost]
            if not (found := self.observation_layout.find_non_finite(step.next_obs)):
                return tuple(each for each in moving if last is not None and each[0] > last)
            self._lengths[found[0]] -= 1
            error = invalid_observation(*found, NonFiniteError)

    def _store(self, step: EnvStep, index: int, result: tuple[Any, ...]) -> None:
        """Check and count what one env's `step` has returned."""
        obs, reward, terminated, truncated, info = result
        self.observation_layout.write(step.next_obs, index, obs)
        if not (isinstance(reward, float) and -LARGEST_REWARD <= reward <= LARGEST_REWARD):
            reward = as_number(reward, "reward")
        if self._meter is not None:
            self._meter.write(index, info)
        step.reward[index] = reward
        self._returns[index] += reward
        if terminated or truncated:
            step.terminated[index], step.truncated[index] = bool(terminated), bool(truncated)
            step.episodes.append(self._ended(index, self._local[index].finish(info, terminated)))
        self._lengths[index] += 1
        if self._infos is not None:
            self._infos[index] = dict(info or {})

    def _checked(self, observations: object) -> ArrayTree:
        assert isinstance(observations, np.ndarray | dict)  # The layout has written them, and checked all else.
        return require_finite(self.observation_layout, observations)

    def _reset(self, indices: list[int]) -> ArrayTree:
        for index in indices:
            self._slots[index].finished = 0
        return self._next_episodes(indices)

    def _reset_ended(self, step: EnvStep, indices: list[int]) -> ArrayTree:
        observations = self._checked(self._next_episodes(indices))
        self._decide_parts(step)
        return observations

    def _decide_parts(self, step: EnvStep) -> None:
        for episode in step.episodes:
            if episode.info.pop(UNDECIDED, False):
                self._watch.call = episode.env, "reset"
                episode.info[CONTINUES] = self._slots[episode.env].host.went_on()

    def _reset_again(self, indices: list[int]) -> ArrayTree:
        return self._checked(self._next_episodes(indices))

    def _next_episodes(self, indices: list[int]) -> ArrayTree:
        layout, everywhere = self.observation_layout, len(indices) == self.env_num
        observations = layout.empty(self.env_num) if everywhere else tree_map(np.ndarray.copy, self._observations)
        for index in indices:
            slot = self._slots[index]
            slot.episode_options = slot.options
            slot.log.clear()
        self._reset_hosts({index: self.seeds.next(index) for index in indices}, observations)
        return observations

    def _reset_hosts(self, seeds: dict[int, int], observations: ArrayTree) -> None:
        for index, seed in seeds.items():
            slot, self._watch.call = self._slots[index], (index, "reset")
            self.observation_layout.write(observations, index, slot.host.reset(seed, slot.episode_options))

    def _set_options(self, options: ResetParam) -> None:
        for index, given in options.items():
            self._slots[index].options = dict(given or {}) or None

    def _recorded_return(self, index: int) -> float | None:
        return self._slots[index].host.running_return()

    def _save(self) -> State:
        envs = []
        for slot, length in zip(self._slots, self._lengths.tolist(), strict=True):
            self._watch.call = slot.index, "state_dict"
            saved = {"state": slot.host.save(), "actions": slot.log.to_array() if length <= slot.log.limit else None}
            envs.append(saved | {name: getattr(slot, name) for name in _STORED_OF_SLOTS})
        return {"envs": envs}

    def _load(self, state: State) -> dict[int, str]:
        self._refuse_new_hazards(state["envs"][0]["state"]["names"], self._layers[0])
        reasons: dict[int, str] = {}
        for index in range(self.env_num):
            if (group := self._group_of(index))[0] == index:
                reasons |= self._restoring(group, partial(self._load_group, group, state))
        return reasons

    def _load_group(self, group: list[int], state: State) -> dict[int, str]:
        reasons = {}
        for slot, saved in ((self._slots[index], state["envs"][index]) for index in group):
            slot.options, slot.episode_options, slot.finished = (saved[name] for name in _STORED_OF_SLOTS)
            if saved["actions"] is not None:
                slot.log.load(saved["actions"])
            own = saved["state"]
            is_whole = own["whole"] and not self._lives_on and same_layers(own["names"], self._layers[slot.index])
            replay = None if is_whole else partial(self._replay, slot, saved["actions"], own.get("recorded"))
            if reason := self._restore(slot.index, slot.host, own, replay):
                reasons[slot.index] = reason
        return reasons

    def _replay(self, slot: Slot, actions: np.ndarray | None, recorded: float | None) -> Replayed:
        if actions is None:
            most = action_log.ACTION_LOG_BYTES // 2**20
            raise ReplayError(f"the episode's actions took more than the {most} MiB kept for a replay")
        index, return_, orders = slot.index, 0.0, self._replaying(slot.index)
        self._watch.call = index, "reset"
        obs = slot.host.reset(self.seeds.of_episodes.item(index), slot.episode_options)
        for time, action in enumerate(self.action_layout.unstack(np.array(actions))):
            self._repeat_orders(orders.get(time, ()), index)
            self._watch.call = index, "step"
            obs, reward, terminated, truncated, _ = slot.host.step(action)
            return_ += as_number(reward, "reward")
            if terminated or truncated:
                raise ReplayError("a replay of its seed and actions ended early")
        observations = self.observation_layout.stack([obs])
        self._repeat_orders(orders.get(len(actions), ()), index)
        # A wrapper that normalises rewards has not got its statistics back yet, but a recorder beneath it can tell.
        same = return_ == self._returns[index] or (recorded is not None and slot.host.running_return() == recorded)
        return Replayed(observations, same)

    def _to_stored(self, state: State) -> State:
        """Plain envs are stored as one record for each env."""
        for index, record in enumerate(envs := state["own"]["envs"]):
            record |= {key: state[name].item(index) for name, key in _STORED_COUNTERS.items()}
            record |= {"seed": self.seeds.of_envs[index], "past_steps": state["steps"] - record["length"]}
        moved = {"own", "kind", "steps", "seeds", *_STORED_COUNTERS}
        return {name: value for name, value in state.items() if name not in moved} | {"envs": envs}

    def _from_stored(self, stored: State) -> State:
        if not (envs := stored.get("envs")):  # It is of another kind, and will be refused.
            return {"kind": "game"} | stored
        columns = {name: [each[key] for each in envs] for name, key in (_STORED_COUNTERS | {"seeds": "seed"}).items()}
        steps = max(each["past_steps"] + each["length"] for each in envs)
        options = {index: each["options"] for index, each in enumerate(envs)}
        return stored | columns | {"own": {"envs": envs}, "steps": steps, "options": options}
