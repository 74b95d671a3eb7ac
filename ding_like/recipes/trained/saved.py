"""A checkpoint that a user has named, with the config of its run if they named that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import nn

from ding_like.config.checks.keywords import check_keywords
from ding_like.config.files.activations import with_activations
from ding_like.config.files.data import with_arrays
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.keys import SchemaKeys
from ding_like.config.run_folder.finding import checkpoint_in, run_config
from ding_like.config.tree import dotted, leaves, lookup, merge
from ding_like.model.layers import EncoderChoice
from ding_like.policy import Policy
from ding_like.policy.checkpoint import model_arguments, read_checkpoint, rebuild_policy
from ding_like.policy.encoder_setting import ENCODER_KEYS
from ding_like.utils.errors import CheckpointError, ConfigError, MissingCodeError, did_you_mean
from ding_like.utils.registry import MODEL_REGISTRY, import_module, import_object

_SETTINGS = ("env", "policy.type", "policy.import_names", "policy.model", "policy.functions")
_AS_OVERRIDES = {
    "model": "policy.model.type=module:Class",
    "encoder": "policy.model.encoder=module:Class",
    "functions": "policy.functions.NAME=module:name",
}
_OPTIONS = {"seed": "--seed", "episodes": "--episodes", "env.n_evaluator_episode": "--episodes"}


@dataclass(frozen=True)
class SavedPolicy:
    """A checkpoint's `content` may run no code. Its run's `config` is trusted, and is empty for a checkpoint alone."""

    checkpoint: Path
    content: Mapping[str, Any]
    config: Mapping[str, Any]

    @classmethod
    def open(cls, run_or_checkpoint: Path) -> Self:
        checkpoint = checkpoint_in(run_or_checkpoint)
        return cls(checkpoint, read_checkpoint(checkpoint), run_config(run_or_checkpoint))

    @property
    def threads(self) -> int:
        return lookup(self.config, ("runtime", "threads"), None) or 1

    @property
    def plays_a_game(self) -> bool:
        return bool(self.content.get("league"))

    @property
    def recorded_role(self) -> str:
        """The role whose env `env_record` describes."""
        return "evaluator" if "evaluator" in self.content.get("envs", {}) else "collector"

    @property
    def env_record(self) -> Mapping[str, Any]:
        """What the checkpoint knows of its env: nothing in format 1, or without stock middleware."""
        return self.content.get("envs", {}).get(self.recorded_role, {})

    def with_arrays(self, settings: Any) -> Any:
        """Return a part of its config with the arrays from the run's folder, if the checkpoint is still there."""
        for folder in self.checkpoint.absolute().parents[:2]:
            settings = with_arrays(settings, folder)
        return settings

    def rebuild(
        self,
        model: nn.Module | None = None,
        functions: Mapping[str, Callable[..., object]] | None = None,
        encoder: EncoderChoice = None,
    ) -> Policy:
        """Return the policy, on the CPU, with the objects that no file can hold."""
        _import_modules(trusted := self.config.get("policy", {}))
        if encoder is not None:
            if model is not None:
                raise ConfigError("model= is the whole network, with its encoder. Pass only one of the two.")
            trusted = merge(trusted, {"model": {"encoder": encoder}})
        return rebuild_policy(self.content, model, trusted, functions)

    def rebuild_with(self, overrides: Mapping[str, Any]) -> Policy:
        """The same for a command, whose `read_overrides` may name those objects."""
        given = overrides.get("policy", {})
        _import_modules(trusted := merge(self.config.get("policy", {}), given))
        if not isinstance(named := given.get("functions", {}), dict):
            raise ConfigError("policy.functions is a section. Set a key in it: policy.functions.NAME=module:name")
        functions = {name: import_object(str(path)) for name, path in named.items()}
        try:
            names_model = given.get("model", {}).keys() - ENCODER_KEYS
            model = _named_model(self.content, given["model"], trusted["model"]) if names_model else None
            return rebuild_policy(self.content, model, trusted, functions)
        except MissingCodeError as error:
            keys = " or ".join(_AS_OVERRIDES[argument] for argument in error.arguments)
            raise CheckpointError(f"{error} On the command line, add {keys}") from error


def read_overrides(overrides: Sequence[str], command: str = "eval") -> dict[str, Any]:
    """Parse a command's settings, which may change the env and name the user's code, but not change the policy."""
    given = parse_overrides(overrides, SchemaKeys().text)
    for key, _ in leaves(given):
        name = dotted(key)
        if name in _OPTIONS and command == "eval":
            raise ConfigError(f"eval does not take '{name}'. Use the option {_OPTIONS[name]}.")
        if name in ("env", "policy.model"):
            raise ConfigError(f"'{name}' is a section. Set a key in it, such as env.env_id or policy.model.type.")
        if not any(f"{name}.".startswith(f"{setting}.") for setting in _SETTINGS):
            raise ConfigError(
                f"{command} does not take '{name}': the checkpoint fixes the policy's settings."
                f"{did_you_mean(name, ['env.env_id', 'env.kwargs', *_SETTINGS[1:]])}"
            )
    return given


def _import_modules(policy_section: Mapping[str, object]) -> None:
    """Import what registers the policy or its model. The section must come from the user or from a config."""
    names = policy_section.get("import_names") or []
    for name in names if isinstance(names, list | tuple) else [names]:
        import_module(str(name))


def _named_model(content: Mapping[str, Any], given: Mapping[str, object], trusted: Mapping[str, object]) -> nn.Module:
    if not isinstance(name := given.get("type"), str):
        raise ConfigError("Settings under policy.model need policy.model.type too. Add that.")
    if not callable(kind := MODEL_REGISTRY.resolve(name)):
        raise ConfigError(f"policy.model.type is '{name}', a {type(kind).__name__}. Name the model's class.")
    own = {key: value for key, value in given.items() if key not in ("type", "import_names", *ENCODER_KEYS)}
    return kind(**check_keywords(kind, model_arguments(content, kind, trusted) | with_activations(own), "policy.model"))
