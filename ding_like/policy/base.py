"""The class that every algorithm extends. `interface.py` has what it declares and defines; this builds it from a
config, fits it to an env's spaces, and gives it its views and saved state.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

import torch
from easydict import EasyDict
from gymnasium import Space
from torch import nn

from ding_like.config.checks.model import complete_model
from ding_like.config.checks.policy import validate_policy
from ding_like.config.keys import SchemaKeys
from ding_like.config.schema import PolicyConfig, Schedule
from ding_like.executor import Executor, restore_executor
from ding_like.model.encoder import convolve_for
from ding_like.model.layers import Convolve, stock_arguments
from ding_like.model.moments import RunningMoments
from ding_like.policy.encoder_setting import with_named_encoder
from ding_like.policy.interface import ConfigT, PolicyInterface
from ding_like.policy.memory import Memory
from ding_like.policy.model_checks import require_built, try_model
from ding_like.policy.model_subclasses import implied_keywords, must_be_told, stock_family
from ding_like.policy.modes import Modes
from ding_like.policy.normalisers import RewardScaler
from ding_like.policy.optim import Optimizer, Scheduled
from ding_like.policy.parts import own_attributes
from ding_like.policy.preprocessing import Preprocessor, encoded_obs_shape, encoding_of, must_flatten
from ding_like.policy.space_checks import checked_actions, fit_action_shape, require_bounds, spaces_of_shapes
from ding_like.policy.unbuilt import UnbuiltModel
from ding_like.policy.views import CollectView, EvalView, LearnView
from ding_like.spaces import LiteralBox, ObservationLayout, action_spec, has_mask, holds_mask, literally, network_layout
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.registry import MODEL_REGISTRY, import_module
from ding_like.utils.state import State
from ding_like.utils.streams import random_stream

_VIEWS = ("learn", "collect", "eval")
_WITHOUT_MODES = (Optimizer, Preprocessor, RewardScaler, RunningMoments, Scheduled)
INTERFACE_KEYS = ("obs_shape", "action_shape", "action_space")
"""The keys of `policy.model` that the policy itself reads."""


class Policy(PolicyInterface[ConfigT]):
    """An algorithm. It knows no env, buffer, context or logger. `Policy[MyConfig]` gives `settings` their type.

    Without shapes in its config, it builds its networks when it first meets an env, a dataset or saved weights.
    """

    _managed: ClassVar[tuple[str, ...]] = (
        *("settings", "enabled_views", "model_config", "model_was_given", "device", "reward_scaler", "window"),
        *("observations", "actions", "masked", "has_spaces", "bound", "origin", "envs", "data_spec", "view_memories"),
        *("executor", "max_env_step", "configured", "act_noise", "learn_noise", "acts_eagerly", "learn_together"),
        *("data_parallel", "_check_start", "_model_fits", "_modes", "_rates", "_schedules", "_trained"),
    )
    """The plain attributes that this class derives or saves itself. Any other is a user's: see `own_attributes`."""

    def __init__(
        self,
        cfg: Mapping[str, object] | PolicyConfig,
        model: nn.Module | None = None,
        enable_field: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        # Not an assignment, as editors that use Jedi would then complete only the keys that all algorithms share.
        vars(self)["settings"] = validate_policy(type(self), cfg, builds_model=model is None)
        self.enabled_views = tuple(_VIEWS if enable_field is None else enable_field)
        if unknown := set(self.enabled_views) - set(_VIEWS):
            raise ConfigError(f"enable_field has {sorted(unknown)}; choose among {', '.join(_VIEWS)}.")
        for name in self.settings.import_names if model is None else ():
            import_module(name)
        self.model_config = self.complete_model_config(dict(self.settings.model))
        self.model_was_given = model is not None
        self._check_start = getattr(cfg, "_check_start", None)  # Left there by a config with `init_from`.
        self.device = torch.device("cuda" if self.settings.cuda and torch.cuda.is_available() else "cpu")
        if self.device.type == "cuda":
            torch.backends.cudnn.deterministic = True  # Its quickest convolutions add in any order.
        self.reward_scaler = RewardScaler(self.settings.discount_factor) if self.settings.reward_norm else None
        self.executor = Executor()
        self.update_count, self.max_env_step, self.configured, self._model_fits = 0, None, False, False
        self._seed_streams(torch.initial_seed())  # Outside a pipeline, the noise follows `set_pkg_seed`.
        self.window = self.replay_window(self.settings)
        # A subclass's own constructor may go on to use the model, and so cannot wait for it.
        if model is None and not self._has_shapes and type(self).__init__ is Policy.__init__:
            self.model, self.view_memories = UnbuiltModel(), {}
        else:
            self._build_around(model)

    @property
    def _has_shapes(self) -> bool:
        return {"obs_shape", "action_shape"} <= self.model_config.keys()

    def _build_around(self, model: nn.Module | None) -> None:
        self.model = self._make_model() if model is None else model
        require_built(self.model)
        if model is not None and (arguments := stock_arguments(model)):
            # A script may have built it with other shapes than the config's, or with a config that has none.
            self.model_config |= {key: arguments[key] for key in INTERFACE_KEYS if key in arguments}
        self.build()
        # A view is made anew at each access, so its memory is kept here. The policy itself never reads it.
        self.view_memories = {view.mode: Memory(self.state_size) for view in (CollectView, EvalView)}
        self.to(self.device)
        self._trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        others = [part for part in self.children() if part is not self.model and not isinstance(part, _WITHOUT_MODES)]
        self._modes = Modes(self.model, others)
        self._rates = {name: getattr(self, optimiser).rate for name, optimiser in self.reported_rates.items()}
        self._schedules = [
            part for part in self.modules() if isinstance(part, Scheduled) and isinstance(part.setting, Schedule)
        ]
        if (assumed := spaces_of_shapes(self.model_config, self.action_kinds)) is not None:
            self._use_spaces(*assumed)

    def _make_model(self) -> nn.Module:
        keywords = {key: value for key, value in self.model_config.items() if key not in ("type", "import_names")}
        if not self._has_shapes:
            raise ConfigError(
                f"{type(self).__name__} has its own __init__, so its model cannot wait for an env. Move that code to "
                "build(), or set env.env_id, or else policy.model.obs_shape and action_shape."
            )
        return self._model_class()(**keywords)

    def _model_class(self) -> Callable[..., nn.Module]:
        if (kind := self.model_config.get("type", self.default_model)) is None:
            raise ConfigError(f"{type(self).__name__} has no default_model. Set policy.model.type, or pass model=.")
        return MODEL_REGISTRY.resolve(kind)

    def configure(self, seed: int, executor: Executor, max_env_step: int | None) -> None:
        """Take the run's seed, executor and budget. The first middleware that is given the config calls this."""
        self._seed_streams(seed)
        self.executor, self.max_env_step, self.configured = executor, max_env_step, True

    def _seed_streams(self, seed: int) -> None:
        self.act_noise = random_stream(seed, "collector", "policy")
        self.learn_noise = random_stream(seed, "learner", "policy")

    # Settings and spaces.

    @classmethod
    def default_config(cls) -> EasyDict:
        """DI-engine's defaults, for its scripts. Ours are the `cfg` of a policy that is built from `{}`."""
        return EasyDict(cls.Config().model_dump() | {"model": cls.model_defaults(None)})

    @property
    def cfg(self) -> EasyDict:
        """A copy of the settings. They are fixed when the policy is built, as a compiled step bakes them in."""
        return EasyDict(self.settings.model_dump() | {"model": dict(self.model_config)})

    @classmethod
    def complete_model_config(
        cls, model: Mapping[str, object], observation_space: Space | None = None, action_space: Space | None = None
    ) -> State:
        """Return `policy.model` with defaults and, given spaces, with shapes. Refuses spaces that do not fit."""
        actions = None if action_space is None else checked_actions(cls, action_space)
        is_default = model.get("type", cls.default_model) == cls.default_model
        given = {key: value for key, value in model.items() if value is not None or key not in INTERFACE_KEYS}
        complete: State = (cls.model_defaults(actions) if is_default else {}) | given
        if actions is not None and observation_space is not None:
            layout = network_layout(ObservationLayout(observation_space), actions)
            must_flatten(layout, complete.setdefault("obs_shape", encoded_obs_shape(layout)))
            fit_action_shape(complete, actions)
        if (kind := stock_family(complete.get("type", cls.default_model))) is None:
            return complete
        spaces = () if observation_space is None or action_space is None else (observation_space, action_space)
        complete = with_named_encoder(complete, spaces)
        return implied_keywords(kind, complete, cls.model_defaults(actions)) | complete

    @classmethod
    def convolve_in(cls, observation_space: Space, action_space: Space, model: State) -> Convolve:
        """Return the `convolve` that the section `model` needs for these spaces. True is the default."""
        convolve = convolve_for(network_layout(ObservationLayout(observation_space), action_spec(action_space)).leaves)
        kind = stock_family(model.get("type", cls.default_model))
        return convolve if kind and must_be_told(kind, model, "convolve", convolve) else True

    def bind(self, observation_space: Space, action_space: Space) -> None:
        """Fix the spaces that the policy acts in, or refuse them. Collectors and evaluators call this."""
        if self.bound:
            theirs = encoding_of(ObservationLayout(observation_space)), action_spec(action_space).space
            if theirs != (encoding_of(self.observations), self.actions.space):
                unmask = ", or set env.use_mask=false" * (holds_mask(observation_space) and not self.masked)
                raise ConfigError(
                    f"The policy acts in {self.observations.space} and {self.actions.space}, but this env has "
                    f"{observation_space} and {action_space}. Use an env with the same spaces{unmask}."
                )
            if isinstance(action_space, LiteralBox):  # Loaded weights expect these bounds as they stand.
                self.actions = action_spec(action_space)
            return
        if isinstance(self.model, UnbuiltModel):
            self._build_for(self.model, observation_space, action_space)
        self.model_config = self.complete_model_config(self.model_config, observation_space, action_space)
        require_bounds(type(self), action_space)
        self._use_spaces(observation_space, action_space)
        self.require_spaces()
        self.bound = True

    def _build_for(self, unbuilt: UnbuiltModel, *spaces: Space) -> None:
        """Complete the model's section as loading a config with these spaces would have, and build."""
        section = dict(self.settings.model)
        self.model_config = complete_model(section, type(self), self._model_class(), spaces, SchemaKeys())
        with unbuilt.first_draws():
            self._build_around(None)

    def _use_spaces(self, observation_space: Space, action_space: Space) -> None:
        observations, actions = ObservationLayout(observation_space), action_spec(action_space)
        layout, self.masked = network_layout(observations, actions), has_mask(observations, actions)
        if self.masked and self.settings.learn.ignore_done:
            raise ConfigError(
                "An ended episode has no legal action to bootstrap from. Turn policy.learn.ignore_done off."
            )
        # Statistics that were gathered or loaded before the env was known stay, if they still mean the same.
        if not self.has_spaces or encoding_of(layout) != self.preprocess.encoding:
            self.preprocess = Preprocessor(layout, self.model_config["obs_shape"], self.settings.obs_norm)
            self.preprocess.to(self.device)
        self.preprocess.drops_mask = self.masked
        self.observations, self.actions, self.has_spaces, self._model_fits = observations, actions, True, False
        self.executor.forget()

    def require_spaces(self) -> None:
        if not self.has_spaces:
            raise ConfigError(
                "The policy does not know its spaces. Set policy.model.obs_shape and action_shape, or call "
                "policy.bind(observation_space, action_space)."
            )
        if not self._model_fits:
            try_model(self, self._modes)
            self._model_fits = True

    # Views and state.

    @property
    def learn_mode(self) -> LearnView[Self]:
        return LearnView(self._if_enabled("learn"))

    @property
    def collect_mode(self) -> CollectView[Self]:
        return CollectView(self._if_enabled("collect"))

    @property
    def eval_mode(self) -> EvalView[Self]:
        return EvalView(self._if_enabled("eval"))

    def _if_enabled(self, view: str) -> Self:
        if view not in self.enabled_views:
            raise PipelineError(f"The policy was built without '{view}' in enable_field. Add it, or leave that out.")
        return self

    def unsaved_attributes(self) -> State:
        """Return what a subclass keeps outside `state_dict`. A resume reports those that have changed."""
        return {name: value for name, value in own_attributes(self).items() if name != "update_count"}

    def get_extra_state(self) -> State:
        return {
            "update_count": self.update_count,
            "act_noise": self.act_noise.bit_generator.state,
            "learn_noise": self.learn_noise.bit_generator.state,
            "executor": self.executor.state_dict(),
            "literal_bounds": self.has_spaces and isinstance(self.actions.space, LiteralBox),
        }

    def set_extra_state(self, state: State) -> None:
        if state.get("literal_bounds", True) and self.has_spaces:  # Older snapshots took every bound as it stands.
            self.actions = action_spec(literally(self.actions.space))
        self.update_count = state["update_count"]
        self.act_noise.bit_generator.state = state["act_noise"]
        self.learn_noise.bit_generator.state = state["learn_noise"]
        self.executor = restore_executor(state["executor"], self.executor)
