"""The three views of a policy, in DI-engine's form: per-env dicts of tensors in and out."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from ding_like.envs.spaces import space_from_dict
from ding_like.policy.optim import move_target
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import load_module
from ding_like.utils.storage import pack, unpack
from ding_like.utils.tree import Tree, tree_map

_ACTING_PARTS = ("model", "preprocess", "reward_scaler", "return_moments")


class View:
    """Middleware takes a view to say what it may do, then works in columns on `view.policy`."""

    mode: ClassVar[str]

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    def reset(self, data_id: Iterable[int] | None = None) -> None:
        self.policy.reset(data_id)

    def get_attribute(self, name: str) -> Any:
        settings = self.policy.settings
        for owner in (settings.learn, settings.collect):
            if name in type(owner).model_fields:
                return getattr(owner, name)
        return getattr(self.policy if hasattr(self.policy, name) else settings, name)

    def _parts(self) -> dict[str, nn.Module]:
        return {name: part for name, part in self.policy.named_children() if name in _ACTING_PARTS}

    def state_dict(self) -> dict[str, Any]:
        """Return the weights under `model`, with the spaces and normalisers, in types that `torch.load` accepts."""
        parts = {name: state for name, part in self._parts().items() if (state := part.state_dict())}
        return pack({"spaces": self.policy.describe_spaces(), **parts})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load what any view, or `CkptSaver`, saved."""
        state = unpack(dict(state))
        if "model" not in state:
            raise CheckpointError("The state has no 'model' entry. Pass a whole checkpoint, or {'model': weights}.")
        if state.get("spaces"):
            self.policy.bind(
                space_from_dict(state["spaces"]["observation"]), space_from_dict(state["spaces"]["action"])
            )
        if ("preprocess" in state) != bool(hasattr(self.policy, "preprocess") and self.policy.preprocess.state_dict()):
            raise CheckpointError(f"These weights need policy.obs_norm={str('preprocess' in state).lower()}.")
        for name, part in self._parts().items():
            if name in state:
                load_module(part, state[name], name)

    def _by_env(self, act: Any, data: Mapping[Any, Any], **kwargs: Any) -> dict[Any, dict[str, Any]]:
        self.policy.require_spaces()
        output = act(self.policy.observations.stack(list(data.values())), **kwargs)

        def row(index: int) -> Tree:
            return tree_map(lambda column: torch.atleast_1d(torch.as_tensor(column[index])), output)

        return {env_id: row(index) for index, env_id in enumerate(data)}


class EvalView(View):
    mode = "eval_mode"

    def forward(self, data: Mapping[Any, Any]) -> dict[Any, dict[str, Any]]:
        """Map `{env_id: obs}` to `{env_id: {"action": ...}}`, deterministically."""
        return self._by_env(self.policy.exploit, data)


class CollectView(View):
    mode = "collect_mode"

    def forward(self, data: Mapping[Any, Any], **kwargs: Any) -> dict[Any, dict[str, Any]]:
        """Map `{env_id: obs}` to `{env_id: {"action": ...}}`, exploring. Q-learning needs `eps`."""
        return self._by_env(self.policy.explore, data, **kwargs)

    def process_transition(self, obs: Any, policy_output: Mapping[str, Any], timestep: Any) -> dict[str, Any]:
        """Return one transition, as buffers and `learn_mode.forward` accept them."""
        pair = tree_map(torch.from_numpy, self.policy.observations.stack([obs, timestep.obs]))
        truncated = bool(timestep.done and timestep.info.get("TimeLimit.truncated", False))
        return {
            **policy_output,
            "obs": tree_map(lambda leaf: leaf[0], pair),
            "next_obs": tree_map(lambda leaf: leaf[1], pair),
            "reward": torch.tensor([float(torch.as_tensor(timestep.reward))]),
            "terminated": bool(timestep.done) and not truncated,
            "truncated": truncated,
        }


class LearnView(View):
    mode = "learn_mode"

    def forward(self, data: Any) -> Any:
        """Learn from a batch or a list of transitions. Returns a dict of metrics, or for PPO a list of them."""
        self.policy.require_spaces()
        return self.policy.learn(Batch.of(data))

    def info(self) -> str:
        return str(self.policy.model)

    def _parts(self) -> dict[str, nn.Module]:
        return dict(self.policy.named_children())

    def state_dict(self) -> dict[str, Any]:
        """Return the acting state, with the target networks and optimisers."""
        return super().state_dict() | pack(dict(self.policy.named_parameters(recurse=False)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for name, parameter in self.policy.named_parameters(recurse=False):
            if name in state:
                parameter.detach().copy_(state[name])
        if "target_model" in self._parts() and "target_model" not in state:
            move_target(self.policy.target_model, self.policy.model)
