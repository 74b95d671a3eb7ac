"""A policy, a function or chance, made ready to act in a manager's envs."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ding_like.config.tree import lookup
from ding_like.envs import VecEnv
from ding_like.executor import Executor
from ding_like.policy import Policy
from ding_like.policy.acting import exploiting
from ding_like.policy.memory import Act, with_memory
from ding_like.policy.preprocessing import encoding_of
from ding_like.recipes.trained.controllers import Controller, name_of, unscaled_actions
from ding_like.spaces import MASK, ActionSpec, ObservationLayout, action_spec, has_mask, true_bounds
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import import_object
from ding_like.utils.tree import Columns, Tree

RANDOM = "random"
Actor = Policy | str | Callable[..., Any]
"""A policy, "random", or a function from an observation to an action, which may be named as module:name."""


class Acting(NamedTuple):
    act: Act
    units: ActionSpec
    """Its `scale` gives what the env gets for the actions of `act`."""
    take_turn: Callable[[np.ndarray], np.ndarray] | None = None
    """If the envs cannot play side by side, this picks among those that are waiting."""


def checked_actor(actor: object) -> Actor:
    """Import a function that is named, and refuse what cannot act."""
    found = import_object(actor) if isinstance(actor, str) and ":" in actor else actor
    if not (found == RANDOM if isinstance(found, str) else callable(found)):
        raise ConfigError(
            f'{actor!r:.80} cannot act. Give "random", or a function from an observation to an action. In Python, '
            "open a saved run with ding_like.load first."
        )
    return found  # type: ignore[return-value]


def actor_name(actor: Actor) -> str:
    return actor if isinstance(actor, str) else "policy" if isinstance(actor, Policy) else name_of(actor)


@contextlib.contextmanager
def acting(
    actor: Actor, env: VecEnv, rng: np.random.Generator, executor: Executor | None = None, deterministic: bool = True
) -> Iterator[Acting]:
    """All that the actor draws comes from `rng`. The last two arguments are for a policy."""
    actor, usual = checked_actor(actor), env.action_layout
    units = action_spec(true_bounds(env.action_space))
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, env, "action_layout", usual)
        if isinstance(actor, Policy):
            act = exploiting(actor, executor, {}) if deterministic else undo.enter_context(exploring(actor, rng))
            act = _fitted(actor, env, act)
            env.adopt_bounds(actor.actions.space)
            yield Acting(act, units)
        elif isinstance(actor, str):
            yield Acting(partial(_at_random, units, rng, env.env_num, has_mask(env.observation_layout, usual)), units)
        else:
            units = unscaled_actions(env)
            controller = Controller(actor, env, units, rng)
            yield Acting(controller, units, controller.take_turn)


def _at_random(actions: ActionSpec, rng: np.random.Generator, rows: int, masked: bool, obs: Any) -> Columns:
    return {"action": actions.sample(rng, rows, obs[MASK] if masked else None)}


@contextlib.contextmanager
def exploring(policy: Policy, rng: np.random.Generator) -> Iterator[Act]:
    """Draw actions as at the end of training, and leave the policy's own noise and executor as they were."""
    before = policy.act_noise, policy.acts_eagerly
    policy.act_noise, policy.acts_eagerly = rng, True
    last = {"eps": lookup(policy.settings.model_dump(), ("other", "eps", "end"), 0.0)} if policy.epsilon_greedy else {}
    try:
        yield partial(policy.explore, **last)
    finally:
        policy.act_noise, policy.acts_eagerly = before


def _fitted(policy: Policy, env: VecEnv, act: Act) -> Act:
    """An offline policy may have taken its bounds from the data. Its actions then reach the env unchanged."""
    theirs = action_spec(true_bounds(env.action_space))
    ours = action_spec(true_bounds(policy.actions.space)) if policy.data_spec.offline and policy.bound else None
    if ours is None or (ours.kind, ours.entries) != (theirs.kind, theirs.entries) or theirs.kind == "multi_discrete":
        policy.bind(env.observation_space, env.action_space)
        return with_memory(policy, env, act)
    # A Box's actions are clipped to the env's bounds, but a choice that the env lacks has no nearest one.
    fits = not ours.counts or bool(((theirs.low <= ours.low) & (ours.high <= theirs.high)).all())
    if not fits or encoding_of(ObservationLayout(env.observation_space)) != encoding_of(policy.observations):
        policy.bind(env.observation_space, env.action_space)  # Refuses it.
    act = with_memory(policy, env, act)

    def rescaled(obs: Tree) -> Columns:
        return {"action": theirs.from_env(ours.scale(act(obs)["action"]))}

    return act if ours.space == theirs.space else rescaled
