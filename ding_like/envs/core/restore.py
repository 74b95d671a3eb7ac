"""Saves a manager between steps, and brings its envs back to the same point."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_like.envs.core.action_log import ACTION_LOG_BYTES
from ding_like.envs.faults import Lost, as_number, explain
from ding_like.envs.serial.slot import Slot
from ding_like.envs.single.env_state import LOST_CURE, same_layers
from ding_like.spaces import holds_mask, space_from_dict, space_to_dict
from ding_like.utils.errors import CheckpointError
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import tree_leaves, tree_map

if TYPE_CHECKING:
    from ding_like.envs.serial.manager import EnvManager

_SPACES = ("observation_space", "action_space")


def save(manager: "EnvManager") -> dict[str, Any]:
    envs = []
    with manager._guard():
        for slot in manager._slots:
            manager._watch.call = slot, "state_dict"
            state = slot.host.save()
            actions = slot.log.to_array() if slot.length <= slot.log.limit else None
            envs.append({**{name: getattr(slot, name) for name in Slot.SAVED}, "state": state, "actions": actions})
    return {
        **saved_spaces(manager),
        "envs": envs,
        "observations": manager.observations,
        "episode_ids": manager.episode_ids,
        "next_id": manager._next_id,
        "seeded": manager.seeded,
        "dynamic_seed": manager._dynamic_seed,
    }


def load(manager: "EnvManager", state: Mapping[str, Any]) -> None:
    check_fit(manager, state)
    pairs = list(zip(manager._slots, state["envs"], strict=True))
    manager.seeded, manager._dynamic_seed = state["seeded"], state["dynamic_seed"]
    for slot, saved in pairs:
        slot.seed, slot.options = saved["seed"], saved["options"]
    # The global generators belong to the run, which may have restored them already.
    with isolated_randomness():
        ids_used = manager._next_id
        manager.launch()
        refuse_new_hazards(manager, state["envs"][0]["state"]["names"], manager._layers[0])
        manager._observations = tree_map(
            lambda _, leaf: np.array(leaf), manager.observation_layout.leaves, state["observations"]
        )
        manager._episode_ids, manager._next_id = np.array(state["episode_ids"]), state["next_id"]
        lost = []
        for slot, saved in pairs:
            for name in Slot.SAVED:
                setattr(slot, name, saved[name])
            with manager._guard():
                reason = _restore(manager, slot, saved)
            if reason:
                lost.append(slot)
                manager.inexact.append(
                    f"Env {slot.index} was reset, {slot.length} steps into an episode, because {reason}. "
                    "For an exact resume, give the env state_dict() and load_state_dict()."
                )
        if lost:
            manager._next_id = max(manager._next_id, ids_used)
            manager._reset(lost)


def saved_spaces(manager: Any) -> dict[str, Any]:
    return {name: space_to_dict(getattr(manager, name)) for name in _SPACES}


def refuse_new_hazards(manager: Any, saved_layers: list[str], layers: list[str]) -> None:
    """A run may go on under the wrappers that it began with, but not take up one that a new run would refuse."""
    if manager.hazards and not same_layers(saved_layers, layers):
        raise CheckpointError(manager.hazards[0])


def check_fit(manager: Any, state: Mapping[str, Any], kind: str = "single") -> None:
    """Refuse a snapshot of another kind of manager, another number of envs or other spaces."""
    if (saved_kind := state.get("kind", "single")) != kind:
        raise CheckpointError(
            f"The snapshot comes from {saved_kind} envs, but these are {kind} envs. "
            "Resume with the same env and env.manager.type, or start a new run."
        )
    if len(state["episode_ids"]) != manager.env_num:
        raise CheckpointError(
            f"The snapshot holds {len(state['episode_ids'])} envs, but there are now {manager.env_num}. "
            "Resume with the same number, or start a new run."
        )
    for name in _SPACES:
        if (saved := space_from_dict(state[name])) != (ours := getattr(manager, name)):
            if name == "observation_space" and holds_mask(ours) and not holds_mask(saved):
                raise CheckpointError(
                    "The run began without the env's action mask, and cannot take it up. Set env.use_mask=false; in a "
                    "script, use DingEnvWrapper(env, {'use_mask': False}), or use_mask=False for a manager that has it."
                )
            raise CheckpointError(
                f"The snapshot's {name} is {saved}, but the env's is {getattr(manager, name)}. "
                "Resume with the same env, or start a new run."
            )


def _restore(manager: "EnvManager", slot: Slot, saved: Mapping[str, Any]) -> str | None:
    """Bring one env back, and return the reason if that failed."""
    state = saved["state"]
    actions = None if saved["actions"] is None else slot.log.load(saved["actions"])
    recorded, reason = state.get("recorded"), None
    if not (state["whole"] and same_layers(state["names"], manager._layers[slot.index])):
        reason = _replay(manager, slot, actions, recorded)
        manager._watch.call = slot, "load_state_dict"
        if actions is not None and slot.host.rewind(state, reason is None):
            reason = _replay(manager, slot, actions, recorded)
    manager._watch.call = slot, "load_state_dict"
    why_reset, lost = slot.host.load(state)  # Also after a replay that failed, so that a curriculum goes on.
    if lost:
        manager.inexact.append(f"Env {slot.index} {lost}. {LOST_CURE}")
    return why_reset or reason


def _replay(manager: "EnvManager", slot: Slot, actions: list[Any] | None, recorded: float | None) -> str | None:
    if actions is None:
        return f"the episode's actions took more than the {ACTION_LOG_BYTES // 2**20} MiB kept for a replay"
    return_ = 0.0
    try:
        manager._watch.call = slot, "reset"
        obs = slot.host.reset(slot.episode_seed, slot.episode_options)
        for action in actions:
            manager._watch.call = slot, "step"
            obs, reward, terminated, truncated, _ = slot.host.step(action)
            return_ += as_number(reward, "reward")
            if terminated or truncated:
                return "a replay of its seed and actions ended early"
        replayed = manager.observation_layout.stack([obs])
    except Lost:
        raise
    except Exception as error:  # Once an env has strayed, the old actions may be illegal.
        return f"in a replay it {explain(error).rstrip('.')}"
    for new, old in zip(tree_leaves(replayed), tree_leaves(manager._observations), strict=True):
        if not np.array_equal(new[0], old[slot.index]):
            return "a replay of its seed and actions led to another observation"
    # A wrapper that normalises rewards has not got its statistics back yet, but a recorder beneath it can tell.
    if return_ == slot.return_ or (recorded is not None and slot.host.running_return() == recorded):
        return None
    return "a replay of its seed and actions paid other rewards"
