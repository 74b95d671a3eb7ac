"""Using a trained policy: loading it, and scoring it on fresh episodes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ding_like.config.env_section import check_env
from ding_like.config.keys import SchemaKeys
from ding_like.config.overrides import parse_overrides
from ding_like.config.problems import Problems
from ding_like.config.readers import read_file
from ding_like.config.saving import refuse_markers
from ding_like.config.tree import merge
from ding_like.envs import create_env_manager
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint, rebuild_policy
from ding_like.rollout import evaluate
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.registry import import_module
from ding_like.utils.streams import derive_seed


class TrainedPolicy:
    """A callable from one raw observation to the env's action. `policy` is the policy behind it."""

    def __init__(self, policy: Policy) -> None:
        policy.require_spaces()
        self.policy = policy

    def __call__(self, obs: Any) -> Any:
        policy = self.policy
        return policy.actions.to_env(policy.exploit(policy.observations.stack([obs]))["action"])[0]


def load_policy(run_or_checkpoint: str | os.PathLike[str], model: nn.Module | None = None) -> TrainedPolicy:
    """Return the deterministic policy of a checkpoint, or of a run's best checkpoint, on the CPU.

    A checkpoint runs no code, and so rebuilds only registered models: for your own, pass an instance as `model`.
    A run's folder is trusted as a config is, and the modules that its `config.yaml` names are imported.
    """
    path = Path(run_or_checkpoint)
    return TrainedPolicy(_rebuild(read_checkpoint(checkpoint_in(path)), model, _run_config(path)))


def checkpoint_in(path: Path) -> Path:
    if not path.exists():
        raise CheckpointError(f"There is no run or checkpoint at {path}.")
    if not path.is_dir():
        return path
    for name in ("eval.pth.tar", "final.pth.tar"):
        if (path / "ckpt" / name).is_file():
            return path / "ckpt" / name
    raise CheckpointError(
        f"{path} has neither ckpt/eval.pth.tar nor ckpt/final.pth.tar. Name a run's folder or a checkpoint."
    )


def _run_config(path: Path) -> dict[str, Any]:
    return dict(read_file(path / "config.yaml")[0]) if (path / "config.yaml").is_file() else {}


def _rebuild(content: Mapping[str, Any], model: nn.Module | None, trusted: Mapping[str, Any]) -> Policy:
    section = trusted.get("policy", {})
    for name in [*section.get("import_names", ()), *section.get("model", {}).get("import_names", ())]:
        import_module(name)
    return rebuild_policy(content, model, section)


def score(path: Path, episodes: int, seed: int = 0, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Play `episodes` episodes that neither training nor its evaluations have seen."""
    checkpoint = checkpoint_in(path)
    content, given = read_checkpoint(checkpoint), parse_overrides(overrides, SchemaKeys().text)
    if others := sorted(given.keys() - {"env", "policy"}):
        raise ConfigError(f"eval takes settings under env, and policy.model.type, but not '{others[0]}'.")
    run = _run_config(path)
    section = run["env"] if "env" in run else _without_code(content["env"] or {}, given.get("env", {}))
    env_cfg = _checked_env(merge(section, given.get("env", {})))
    policy = _rebuild(content, None, merge(run, given))
    env = create_env_manager(env_cfg, "evaluator")
    try:
        policy.bind(env.observation_space, env.action_space)
        env.seed(derive_seed(seed, "scoring", "envs"))
        result = evaluate(
            env, policy.exploit, episodes, env_cfg["max_eval_episode_steps"], derive_seed(seed, "scoring", "globals")
        )
    finally:
        env.close()
    returns = result.returns
    return {
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "episodes": len(returns),
        "cut_episodes": result.cut,
        "checkpoint": str(checkpoint),
    }


def _checked_env(section: dict[str, Any]) -> dict[str, Any]:
    refuse_markers({"env": section})
    problems = Problems()
    checked = check_env(section, section, SchemaKeys(), problems)
    problems.raise_any()
    if checked is None or not (checked["env_id"] or checked["type"]):
        raise ConfigError("The run's script made its own envs, so name one: add env.env_id=... to the command.")
    return checked


def _without_code(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's env section, unless building it would import a module that the user has not named."""
    for key in ("env_id", "type", "import_names", "env_wrapper"):
        value = saved.get(key)
        if key not in given and value and (not isinstance(value, str) or ":" in value):
            raise CheckpointError(
                f"The checkpoint's env needs code that a checkpoint may not run. Evaluate the run's folder, or, if "
                f"you trust it, add env.{key}={value}"
            )
    return dict(saved)
