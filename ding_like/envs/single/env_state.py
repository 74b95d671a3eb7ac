"""Keeps what a replay of the current episode cannot bring back: an env's own `state_dict`, its wrappers' attributes,
and what the env itself carries from one episode to the next.

An attribute that the constructor has set to another value than in the saved run is a setting, and is left as it is.
"""

import copy
import itertools
import time
from collections.abc import Mapping, Sequence
from types import GeneratorType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from ding_like.envs.single.adapter import GymAdapter, has_instance_vars, layers, wrapped_by
from ding_like.envs.single.attributes import (
    GENERATORS,
    SCALARS,
    attributes_of,
    checksums,
    contents_of,
    is_open,
    is_plain,
    package_of,
    reaches_outside,
    refill,
    set_attributes,
    shared_variables,
)
from ding_like.envs.single.ding_env_wrapper import DingEnvWrapper
from ding_like.envs.single.returns import RawReturn
from ding_like.envs.single.user_code import assignments_to
from ding_like.utils.state import State, has_state_dict

LOST_HINT = "For an exact resume, return that from state_dict(), and restore it in load_state_dict()."
# An episode of their envs follows from its seed and its actions.
_REPEATABLE = {"gymnasium", "ale_py", "minatar", "envpool", "pettingzoo", "mpe2", "ding_like"}
_ITERATORS = {GeneratorType, itertools.cycle, itertools.chain, map, zip}
_MARKED = {*SCALARS, *_ITERATORS, np.ndarray, np.float64, np.float32, np.int64, np.int32, np.bool_}
_CLOCK_SECONDS = 600
_STOPWATCHES = (time.monotonic, time.perf_counter)
_TRIAL_STEPS = 1000


class Loaded(NamedTuple):
    """Both are ends of sentences about an env."""

    why_reset: str | None
    lost: str | None
    """What starts afresh, though the episode can go on."""


class _Layer:
    """One env or wrapper, and how it stood when it was built."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.name, self._package = layer, type(layer).__name__, package_of(type(layer))
        self.saves_itself, self._inner = has_state_dict(layer), wrapped_by(layer)
        self._is_wrapper = isinstance(layer, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
        self.is_users = self._package not in _REPEATABLE and not self.saves_itself and has_instance_vars(layer)
        held = self._attributes()
        self._born = {name: id(value) for name, value in held.items() if type(value) not in SCALARS}
        settings = {
            name: value for name, value in held.items() if not _is_clock(value) and type(value) not in GENERATORS
        }
        self._initial, self._initial_shared = checksums(settings, self._package), self._shared()
        self.before_reset: dict[str, Any] = {}
        self._first_replay: dict[str, int] = {}

    def _attributes(self) -> dict[str, Any]:
        is_watched = self._is_wrapper or self._package not in _REPEATABLE
        return attributes_of(self.layer, self._inner) if is_watched else {}

    def _shared(self) -> dict[str, int]:
        return {} if self.saves_itself else checksums(shared_variables(self.layer, self.is_users), self._package)

    def steady_checksums(self) -> dict[str, int]:
        held = {name: value for name, value in self._attributes().items() if not _is_clock(value)}
        return checksums(held, self._package) | self._shared() if self.is_users else {}

    def save(self) -> tuple[dict[str, Any], bool]:
        """Also return whether that is all of the layer's state."""
        held = self._attributes()
        state: dict[str, Any] = {"initial": self._initial, "checksums": checksums(held, self._package)}
        if self.saves_itself:
            state["own"] = self.layer.state_dict()
            if type(generator := getattr(self.layer, "_np_random", None)) is np.random.Generator:
                state["np_random"] = generator.bit_generator.state  # Inherited, and so easy to forget.
            return state, True
        changed = {name for name, checksum in state["checksums"].items() if checksum != self._initial.get(name)}
        kept = {
            name: each for name, each in held.items() if self._is_wrapper or name in changed or type(each) in SCALARS
        }
        state["plain"] = plain = {name: value for name, value in kept.items() if is_plain(value)}
        contents = {name: contents_of(value, self._package) for name, value in kept.items() if name not in plain}
        state["moments"] = {name: parts for name, parts in contents.items() if parts is not None}
        state["in_place"] = [name for name, value in kept.items() if id(value) == self._born.get(name)]
        before = self.before_reset.items()
        state["before"] = {name: each for name, each in before if each is not held.get(name) and is_plain(each)}
        state["iterators"] = [name for name, each in before if each is held.get(name) and type(each) in _ITERATORS]
        state["shared"] = {
            name: each for name, each in self._shared().items() if each != self._initial_shared.get(name)
        }
        return state, self._is_wrapper and all(name in plain or type(held[name]) is RunningMeanStd for name in held)

    def settings_changed(self, state: State, has_other_arguments: bool) -> list[str]:
        if "initial" not in state:  # An older snapshot. What only the constructor sets cannot have changed in the run.
            fixed = {name: each for name, each in state.get("plain", {}).items() if type(each) in SCALARS}
            saved = checksums(fixed, self._package).items()
            changed = [name for name, each in saved if self._initial.get(name, each) != each]
            return [name for name in changed if not assignments_to(self.layer.__class__, name)]
        names = [name for name, each in state["initial"].items() if self._initial.get(name, each) != each]
        if has_other_arguments:
            return names
        return [name for name in names if not self.saves_itself and not _has_moved(state, name)]

    def differing(self, state: State, settings: Sequence[str]) -> list[str]:
        now, saved = checksums(self._attributes(), self._package), state.get("checksums", {})
        held = vars(self.layer) if saved else {}
        return [
            name
            for name, checksum in saved.items()
            if name not in settings and now.get(name, checksum if name in held else None) != checksum
        ]

    def rewind(self, state: State, settings: Sequence[str], replay_passed: bool) -> bool:
        """Put attributes back to where they were before the episode. Returns whether another replay can tell more."""
        if not self.is_users:
            return False
        if "checksums" not in state:  # An older snapshot holds none of them. Two replays show whether one counts.
            self._first_replay = self.steady_checksums()
            return replay_passed
        held = vars(self.layer)
        differing = [name for name in self.differing(state, settings) if not _is_clock(held.get(name))]
        names = differing if replay_passed else [name for name in state["checksums"] if name not in settings]
        return bool(differing) and sum(self._put(state, name, state["before"]) for name in names) > 0

    def load(self, state: State, settings: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the attributes that new settings keep from being restored, and those that could not be."""
        if "np_random" in state:
            self.layer.np_random.bit_generator.state = state["np_random"]
        if "own" in state:
            overwritten = self._load_own(state["own"], settings)
            # The author has chosen what to save, so only a count that is left out is worth a word.
            counts = [name for name, value in self._attributes().items() if isinstance(value, int | np.integer)]
            left_out = [name for name in self.differing(state, settings) if name in counts]
            return overwritten, list(filter(self._accumulates, left_out))
        wanted = [*state.get("plain", ()), *state.get("moments", ())]
        for name in wanted if self._is_wrapper else self.differing(state, settings):
            if name not in settings:
                self._put(state, name, {})
        self.before_reset |= state.get("before", {})
        displaced = [name for name in settings if "initial" in state and _has_moved(state, name)]
        lost = [name for name, each in self._shared().items() if state.get("shared", {}).get(name, each) != each]
        if not self.is_users:
            return displaced, lost
        now = self.steady_checksums() if self._first_replay else {}
        lost += [name for name, each in self._first_replay.items() if now.get(name) != each and name not in wanted]
        self._first_replay = {}
        return displaced, [*self.differing(state, settings), *state.get("iterators", ()), *lost]

    def _load_own(self, own: object, settings: Sequence[str]) -> list[str]:
        held = self._attributes()
        built = copy.deepcopy({name: held[name] for name in settings if is_plain(held.get(name, self))})
        self.layer.load_state_dict(own)
        ours, now = checksums(built, self._package), checksums(self._attributes(), self._package)
        overwritten = [name for name in ours if now.get(name) != ours[name]]
        for name in overwritten:
            setattr(self.layer, name, built[name])
        return overwritten

    def _put(self, state: State, name: str, earlier: Mapping[str, Any]) -> bool:
        held = vars(self.layer)
        target = held.get(name)
        if name in state["moments"] and name not in earlier:
            contents = copy.deepcopy(state["moments"][name])
            if is_open(target, self._package):
                set_attributes(target, contents)
                return True
            return refill(target, contents)
        if name not in earlier and name not in state["plain"]:
            return False
        value = copy.deepcopy(earlier[name] if name in earlier else state["plain"][name])
        # A middleware or another env may hold the same container.
        if name in state.get("in_place", ()) and id(target) == self._born.get(name) and refill(target, value):
            return True
        if self._may_be_a_handle(name, value):
            return False
        held[name] = value
        return True

    def _accumulates(self, name: str) -> bool:
        return any(each.has_arithmetic and each.reads_itself for each in assignments_to(self.layer.__class__, name))

    def _may_be_a_handle(self, name: str, value: object) -> bool:
        """An id or a path that the env got from a call means nothing in another process."""
        ways = assignments_to(self.layer.__class__, name) if name != "_np_random_seed" else []
        is_given = any(each.has_call for each in ways) and not any(each.has_arithmetic for each in ways)
        is_given = is_given and not self._is_wrapper and type(value) in (int, str, list)
        return is_given and reaches_outside(self.layer, self._inner)


def _has_moved(state: State, name: str) -> bool:
    return state["checksums"].get(name) != state["initial"][name]


def _is_clock(value: object) -> bool:
    """Whether `value` is a recent reading of a clock, which differs in every run and is no setting."""
    if type(value) is not float or round(value, 3) == value:
        return False
    return abs(time.time() - value) < _CLOCK_SECONDS or any(0 <= now() - value < 5 for now in _STOPWATCHES)


class StateSaver:
    """Build it with the env's layers, from the outside in, before the first reset. Call `mark` before each reset."""

    def __init__(self, stack: Sequence[Any], description: Mapping[str, Any]) -> None:
        self._layers, self._description = [_Layer(layer) for layer in stack], description
        self._marked = [each for each in self._layers if each.is_users]
        self.names = [each.name for each in self._layers]

    def mark(self) -> None:
        for each in self._marked:  # Not the other objects, as an env may count on their being freed.
            each.before_reset = {name: value for name, value in vars(each.layer).items() if type(value) in _MARKED}

    def save(self) -> State:
        """`whole` tells whether the result is all the state there is, so that no replay is needed."""
        saved = [each.save() for each in self._layers]
        states, whole = copy.deepcopy([state for state, _ in saved]), all(whole for _, whole in saved)
        return {"names": self.names, "layers": states, "whole": whole, "description": self._description}

    def rewind(self, saved: State, replay_passed: bool) -> bool:
        """After a replay, prepare another from the attributes before the episode. Returns False if none is needed."""
        return sum(each.rewind(state, settings, replay_passed) for each, state, settings in self._pairs(saved)) > 0

    def load(self, saved: State) -> Loaded:
        """Undo `save`, from the inside out, so that a wrapper has the last word on the env beneath it."""
        pairs, displaced, lost = self._pairs(saved), list[str](), list[str]()
        for each, state, settings in pairs:
            found = each.load({**state, "own": copy.deepcopy(state["own"])} if "own" in state else state, settings)
            if not self._has_other_arguments(saved):  # So the constructor drew these by chance.
                found[1].extend(name for name in settings if isinstance(vars(each.layer).get(name), float | np.ndarray))
            displaced += [f"{each.name}.{name}" for name in found[0]]
            lost += [f"{each.name}.{name}" for name in dict.fromkeys(found[1])]
        why_reset = f"it is built with other arguments, so {', '.join(displaced)} starts afresh" if displaced else None
        used = {id(state) for _, state, _ in pairs}
        if any(id(state) not in used and ("own" in state or state.get("moments")) for state in saved["layers"]):
            why_reset = f"it was saved as {' around '.join(saved['names'])}, and is now built differently"
        return Loaded(why_reset, f"did not get {', '.join(lost)} back as saved" if lost else None)

    def _has_other_arguments(self, saved: State) -> bool:
        return "description" not in saved or saved["description"] != self._description

    def _pairs(self, saved: State) -> list[tuple[_Layer, State, list[str]]]:
        """Match layers by their names, from the inside out, as a resume may add or remove wrappers."""
        left, pairs = list(zip(saved["names"], saved["layers"], strict=True)), []
        for each in reversed(self._layers):
            if places := [place for place, (name, _) in enumerate(left) if name == each.name]:
                state = left.pop(places[-1])[1]
                if each.saves_itself or "own" not in state:
                    pairs.append((each, state, each.settings_changed(state, self._has_other_arguments(saved))))
        return pairs

    def carried_over(self, env: gymnasium.Env) -> list[str]:
        """Play the same episode twice in a probe env, and name the attributes that then differ."""
        found = []
        for _ in range(2 if self._marked else 0):
            env.reset(seed=0)
            env.action_space.seed(0)
            for _ in range(_TRIAL_STEPS):
                if any(env.step(env.action_space.sample())[2:4]):
                    break
            found.append(
                {
                    f"{each.name}.{name}": value
                    for each in self._marked
                    for name, value in each.steady_checksums().items()
                }
            )
        return [name for name in found[0] if found[0][name] != found[1].get(name)] if found else []


def stateful_layers(env: gymnasium.Env) -> list[Any]:
    stack = layers(env)
    if isinstance(stack[-1], DingEnvWrapper):  # A subclass's own state does not cover the time limit inside it.
        stack += layers(stack[-1]._env)
    return [layer for layer in stack if not isinstance(layer, GymAdapter)]


def same_layers(first: Sequence[str], second: Sequence[str]) -> bool:
    """Older snapshots lack the recorder that a manager puts beneath a normaliser."""
    ours, theirs = ([name for name in names if not name.startswith(RawReturn.__name__)] for names in (first, second))
    return ours == theirs


def only_own_state(layer: object, own: object) -> dict[str, Any]:
    """Return what `StateSaver.save` would, from an older snapshot that has just the result of `layer.state_dict()`."""
    return {"names": [type(layer).__name__], "layers": [{"own": own}], "whole": True}
