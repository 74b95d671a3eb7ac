"""Loading a trained policy from a checkpoint or a run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ding_like.config.readers import read_file
from ding_like.entry.runs import nearest_neighbour
from ding_like.envs.masks import MASK
from ding_like.envs.spaces import ActionLayout, true_bounds
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint, rebuild_policy
from ding_like.policy.memory import Memory
from ding_like.utils.errors import CheckpointError
from ding_like.utils.registry import import_module


class TrainedPolicy:
    """A callable from one raw observation to the env's action. `policy` is the policy behind it."""

    def __init__(self, policy: Policy) -> None:
        policy.require_spaces()
        self.policy, space = policy, policy.actions.space
        self._actions = ActionLayout(true_bounds(space))
        self._memory = Memory(policy.state_size, [0])

    def reset(self) -> None:
        """Begin a new episode. A recurrent policy needs this call before each one; for any other it does nothing."""
        self._memory.clear()

    def __call__(self, obs: Any, action_mask: Any = None) -> Any:
        """`action_mask` is for an env that gives its mask apart from the observation."""
        if action_mask is not None:
            if not self.policy.masked:
                raise ValueError("The policy was trained without an action mask. Leave action_mask out.")
            obs = {"observation": obs, MASK: action_mask}
        elif self.policy.masked and not (hasattr(obs, "keys") and MASK in obs):
            raise ValueError("The policy was trained with an action mask. Pass the env's as action_mask=...")
        batch = self.policy.observations.stack([obs])
        if found := self.policy.observations.find_non_finite(batch):
            raise ValueError(f"The policy cannot act: {found[1]}. Give it finite observations.")
        return self._actions.to_env(self._memory.step(self.policy.exploit, batch)["action"])[0]


def load_policy(run_or_checkpoint: str | os.PathLike[str], model: nn.Module | None = None) -> TrainedPolicy:
    """Return the deterministic policy of a checkpoint, or of a run's best checkpoint, on the CPU.

    A checkpoint runs no code, and so rebuilds only registered models: for your own, pass an instance as `model`.
    A run's folder is trusted as a config is, and the modules that its `config.yaml` names are imported.
    """
    path = Path(run_or_checkpoint).expanduser()
    content, trusted = read_checkpoint(checkpoint_in(path)), run_config(path).get("policy", {})
    import_modules(trusted)
    return TrainedPolicy(rebuild_policy(content, model, trusted))


def checkpoint_in(path: Path) -> Path:
    """Return a checkpoint itself, or the best one of a run or its ckpt folder: the final one if it never evaluated."""
    if not path.exists():
        raise CheckpointError(f"There is no run or checkpoint at {path}.{nearest_neighbour(path)}")
    if not path.is_dir():
        return path
    for name in ("eval.pth.tar", "final.pth.tar"):
        for folder in (path / "ckpt", path):
            if (folder / name).is_file():
                return folder / name
    if any(any(path.glob(f"{folder}tokenizer_config.json")) for folder in ("", "*/", "ckpt/*/")):
        raise CheckpointError(
            f"{path} holds a language model. Give `ding-like eval` the run's folder, and open its ckpt/best with "
            "transformers' from_pretrained."
        )
    raise CheckpointError(
        f"{path} has neither ckpt/eval.pth.tar nor ckpt/final.pth.tar. Name a run's folder or a checkpoint."
    )


def run_config(path: Path) -> dict[str, Any]:
    """Return a run's saved config. A checkpoint has none, even if it lies in a run's folder."""
    return dict(read_file(path / "config.yaml")[0]) if (path / "config.yaml").is_file() else {}


def import_modules(policy_section: Mapping[str, Any]) -> None:
    """Import what registers the policy or its model. The section must come from the user or from a config."""
    names = policy_section.get("import_names") or []
    for name in names if isinstance(names, list | tuple) else [names]:
        import_module(str(name))
