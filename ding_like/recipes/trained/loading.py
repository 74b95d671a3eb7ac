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
    """A callable from one observation to the env's action. `policy` is the policy behind it, and behind `wrappers`."""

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
        """`action_mask` is for an env that gives its mask apart from the observation."""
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
    """Return the deterministic policy of a checkpoint, or of a run's best checkpoint, on the CPU.

    A checkpoint runs no code. A run's folder is trusted as a config is, and the modules that its `config.yaml` names
    are imported.

    Args:
        model: An instance of your own model, if that is neither registered nor named by the run's config.
        encoder: Your encoder, as a class, a function or a module, if the run's folder cannot rebuild it: a script or a
            notebook defined it, or you name a checkpoint alone.
        faces: Needed if the run's wrappers change observations or actions. "wrapped" is for an env inside the same
            wrappers. "raw" is for the env without them, and applies them here.
        functions: By name, the functions that a script had set on the policy, such as MOPP's `done_fn`.
    """
    saved = SavedPolicy.open(Path(run_or_checkpoint).expanduser())
    policy = saved.rebuild(model, functions, encoder)
    return TrainedPolicy(policy, wrappers_to_apply(policy, saved, faces, 'faces="{}"'))
