"""Moves the action mask of a batched env into its observations."""

from typing import Any

from ding_like.envs.batched_env import ArrayT, BatchedEnv, StateT, Transition
from ding_like.envs.single.adapter import every_layer
from ding_like.envs.single.masks import (
    MaskSource,
    masked_space,
    source_in_layers,
    source_in_space,
)
from ding_like.spaces import MASK, as_gymnasium_space, choice_counts, holds_mask


class MaskedBatch(BatchedEnv[ArrayT, StateT]):
    """Observes `{"observation": ..., "action_mask": ...}`."""

    def __init__(self, env: BatchedEnv[ArrayT, StateT], source: MaskSource) -> None:
        self.env, self.source = env, source
        for name in ("action_space", "max_episode_steps", "reset_noise_size", "step_noise_size", "backend"):
            setattr(self, name, getattr(env, name))
        self.observation_space = masked_space(*map(as_gymnasium_space, (env.observation_space, env.action_space)))

    def initial_state(self, noise: ArrayT) -> StateT:
        return self.env.initial_state(noise)

    def transition(self, state: StateT, action: ArrayT, noise: ArrayT) -> Transition[StateT, ArrayT]:
        return self.env.transition(state, action, noise)

    def observe(self, state: StateT) -> object:
        obs: Any = self.env.observe(state)
        place, name = self.source
        mask = obs[name] if place == "observation" else getattr(self.env, name)(state)
        return {"observation": obs, MASK: tuple(part != 0 for part in mask) if type(mask) is tuple else mask != 0}


def with_batched_mask(env: BatchedEnv) -> BatchedEnv:
    observed, actions = as_gymnasium_space(env.observation_space), as_gymnasium_space(env.action_space)
    if holds_mask(observed) or not choice_counts(actions):
        return env
    method = source_in_layers(every_layer(env), arguments=("state",))
    source = method if method and callable(getattr(env, method.name)) else source_in_space(observed, actions)
    return env if source is None else MaskedBatch(env, source)
