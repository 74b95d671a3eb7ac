"""Brings envs back to a saved point: from their own state, or else by replaying their seeds and actions."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ding_like.envs.core.checks import same_arrays
from ding_like.envs.core.described import Described
from ding_like.envs.core.watchdog import Watchdog
from ding_like.envs.faults import Lost, explain
from ding_like.envs.single.env_state import Loaded
from ding_like.spaces import holds_mask, space_from_dict, space_to_dict
from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import State
from ding_like.utils.tree import ArrayTree

_HINT = "For an exact resume, take all randomness from reset's seed, or give it state_dict() and load_state_dict()"


class Restorable(Protocol):
    """Holds what a replay cannot bring back, such as the attributes that an env carries between episodes."""

    def rewind(self, saved: State, replay_passed: bool, /) -> bool:
        """Put those back to where they were before the episode. Returns whether another replay is worth it."""

    def load(self, saved: State, /) -> Loaded: ...


class Replayed(NamedTuple):
    """Where a replay ended: the observations of its envs, [B, ...], and whether it paid the saved returns."""

    observations: ArrayTree
    same_returns: bool


class ReplayError(Exception):
    """A replay cannot begin, or went another way. The text is the reason."""


def restore(
    env: Restorable,
    saved: State,
    replay: Callable[[], Replayed] | None,
    expected: ArrayTree,
    watch: Watchdog,
    index: int | None,
) -> Loaded:
    """Replay the current episode unless `replay` is None, see that it ends at `expected`, and load `saved`."""
    reason = None
    if replay:
        reason = _try_replay(replay, expected)
        watch.call = index, "load_state_dict"
        if env.rewind(saved, reason is None):
            reason = _try_replay(replay, expected)
    watch.call = index, "load_state_dict"
    why_reset, lost = env.load(saved)  # Also after a replay that failed, so that a curriculum goes on.
    reason = why_reset or reason
    return Loaded(reason and f"{reason}. {_HINT}", lost)


def _try_replay(replay: Callable[[], Replayed], expected: ArrayTree) -> str | None:
    try:
        observations, same_returns = replay()
    except Lost:
        raise
    except ReplayError as error:
        return str(error)
    except Exception as error:  # Once an env has gone another way, the old actions may be illegal.
        return f"in a replay it {explain(error).rstrip('.')}"
    if not same_arrays(observations, expected):
        return "a replay of its seed and actions led to another observation"
    return None if same_returns else "a replay of its seed and actions paid other rewards"


def saved_spaces(envs: Described) -> State:
    return {
        "observation_space": space_to_dict(envs.observation_space),
        "action_space": space_to_dict(envs.action_space),
    }


def check_fit(state: State, kind: str, count: int, envs: Described) -> None:
    """Refuse a snapshot of another kind of manager, another number of envs or other spaces."""
    if (saved_kind := state.get("kind", "single")) != kind:
        raise CheckpointError(
            f"The snapshot comes from {saved_kind} envs, but these are {kind} envs. "
            "Resume with the same env and env.manager.type, or start a new run."
        )
    if len(state["episode_ids"]) != count:
        raise CheckpointError(
            f"The snapshot holds {len(state['episode_ids'])} envs, but there are now {count}. "
            "Resume with the same number, or start a new run."
        )
    for name, ours in (("observation_space", envs.observation_space), ("action_space", envs.action_space)):
        if (saved := space_from_dict(state[name])) != ours:
            if name == "observation_space" and holds_mask(ours) and not holds_mask(saved):
                raise CheckpointError(
                    "The run began without the env's action mask, and cannot add it now. Set env.use_mask=false; in a "
                    "script, use DingEnvWrapper(env, {'use_mask': False}), or use_mask=False for a manager that has it."
                )
            raise CheckpointError(
                f"The snapshot's {name} is {saved}, but the env's is {ours}. "
                "Resume with the same env, or start a new run."
            )
