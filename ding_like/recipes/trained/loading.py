"""Loading a trained policy from a checkpoint or a run."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from torch import nn

from ding_like.envs.single.masks import flat_mask
from ding_like.model.layers import EncoderChoice
from ding_like.policy import Policy
from ding_like.policy.memory import Act, Memory
from ding_like.policy.named_entries import ColumnOrder
from ding_like.recipes.trained.detached import DetachedWrappers
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.recipes.trained.wrappers import Faces, wrappers_to_apply
from ding_like.spaces import MASK, action_spec, true_bounds
from ding_like.utils.errors import PipelineError


class TrainedPolicy:
    """A trained policy as a function from one observation to an action. `load_policy` returns one.

    Attributes:
        policy: The underlying `Policy`.
    """

    def __init__(self, policy: Policy, wrappers: DetachedWrappers | None = None) -> None:
        policy.require_spaces()
        self.policy, self.wrappers = policy, wrappers
        self._actions = action_spec(true_bounds(policy.actions.space))
        self._columns = ColumnOrder(wrappers.raw_observations) if wrappers else ColumnOrder.of(policy)
        self._memory = Memory(policy.state_size, [0])
        own = [type(policy).__name__] if policy.state_size else []
        self._awaiting_reset = own + (wrappers.remembering if wrappers else [])

    def reset(self) -> None:
        """Begin a new episode. A policy with memory needs this call before each one; for any other it does nothing."""
        self._memory.clear()
        if self.wrappers:
            self.wrappers.reset()
        self._awaiting_reset = []

    def __call__(self, obs: Any, action_mask: ArrayLike | None = None) -> Any:
        """Return the deterministic action for one observation, in the env's own units.

        Args:
            obs: One observation, as the env returns it: the policy applies its own normaliser. NaN or infinity raises
                `ValueError`. A policy that learned from a table also takes a dict, a named tuple, or a pandas row or
                one-row frame. It reads these by column name and ignores other entries. For a policy that learned in an
                env, the first pandas row must be in the env's order, and later rows are read by the first row's names.
            action_mask: The legal actions, if the env gives its mask separately from the observation.
        """
        return self._actions_for([obs], [action_mask], self.policy.exploit)[0]

    def _actions_for(self, observations: Sequence[Any], masks: Sequence[ArrayLike | None], act: Act) -> list[Any]:
        if self._awaiting_reset:
            raise PipelineError(
                f"{self._awaiting_reset[0]} remembers its episode, and cannot tell when one begins. Call the loaded "
                "policy's reset() before each episode, the first too."
            )
        batch = self.policy.observations.stack(
            [self._observed(*pair) for pair in zip(observations, masks, strict=True)]
        )
        if found := self.policy.observations.find_non_finite(batch):
            raise ValueError(f"The policy cannot act: {found[1]}. Give it finite observations.")
        actions = self._actions.to_env(self._memory.step(act, batch)["action"])
        return list(map(self.wrappers.action, actions)) if self.wrappers else actions

    def _observed(self, obs: Any, action_mask: ArrayLike | None) -> object:
        if self.wrappers:
            obs = self.wrappers.observation(self._columns.ordered(obs))
        if action_mask is not None:
            if not self.policy.masked:
                raise ValueError("The policy was trained without an action mask. Leave action_mask out.")
            obs = {"observation": obs, MASK: flat_mask(action_mask, self.policy.actions.space)}
        elif self.policy.masked and not (hasattr(obs, "keys") and MASK in obs):
            raise ValueError("The policy was trained with an action mask. Pass the env's as action_mask=...")
        return obs if self.wrappers else self._columns.ordered(obs)


def load_policy(
    run_or_checkpoint: str | os.PathLike[str],
    model: nn.Module | None = None,
    *,
    encoder: EncoderChoice = None,
    faces: Faces | None = None,
    functions: Mapping[str, Callable[..., object]] | None = None,
) -> TrainedPolicy:
    """Load a checkpoint, or a run's best checkpoint, as a function from an observation to an action.

    The policy is deterministic and runs on the CPU. Loading a checkpoint file runs no code from it. Loading a run's
    folder imports the modules that its `config.yaml` names.

    **Wrappers.** If the run's wrappers change observations or actions, set `faces`. This covers the wrappers of
    `env.env_wrapper`, of a factory and of a script. Wrappers that come with an env's id or class, such as Atari's, are
    part of the env. `env.act_scale` needs no choice, because actions are always in the env's own units.

    With `faces="raw"`, the wrappers are rebuilt without the env:

    - Gymnasium's wrappers with plain arguments are rebuilt from the checkpoint.
    - Your own classes, and wrappers that take a function, need a run's folder whose `env.env_wrapper` names them.
    - Wrappers with memory, such as `FrameStackObservation`, need `reset()` before each episode.
    - Wrappers that read the env, its rewards or its info cannot be rebuilt. Nor can those that repeat actions, draw
      random numbers or keep statistics.
    - A checkpoint of format 1 knows only the wrappers of `env.env_wrapper`, and builds its env once to get their
      spaces.

    **What a checkpoint holds.** It has the model, the normalisers, the spaces and a description of the env. For an
    algorithm of your own, it also has every other layer, parameter and buffer, and the plain numbers, text, arrays and
    tables that `greedy` reads. It has no functions, no optimisers, and no target networks that `greedy` does not read.

    **Checks.** A missing part or function is an error. If your own code takes part in acting, the policy must also
    reproduce its saved outputs on 16 synthetic observations. That catches a `model` with a different activation, for
    example. To put the weights into different code on purpose, build that policy and call
    `policy.eval_mode.load_state_dict(torch.load(path))`.

    Args:
        model: An instance of your own model, if it is neither registered nor named by the run's `policy.model.type`.
        encoder: Your encoder, as a class, a function or a module. Needed if a script or a notebook defined it, or if
            you load a checkpoint without its run's folder.
        faces: "wrapped" if your env has the same wrappers as in training. "raw" if it has none, so that the policy
            applies them itself.
        functions: Functions that a script had set on the policy, by name, as in `{"done_fn": done_fn}`.
    """
    saved = SavedPolicy.open(Path(run_or_checkpoint).expanduser())
    policy = saved.rebuild(model, functions, encoder)
    return TrainedPolicy(policy, wrappers_to_apply(policy, saved, faces, 'faces="{}"'))
