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
    """The base class of every algorithm: its networks, how they act, and how they learn.

    A policy knows nothing of envs, buffers or loggers. Middleware, or your own loop, uses it through `collect_mode`,
    `eval_mode` and `learn_mode`, which share one model.

    To write an algorithm, subclass `Policy[MyConfig]` and define `build`, `check_model`, `network_output`, `update` and
    `learn`. The type argument lets your editor complete `self.settings`.

    | Methods | How they run |
    |---|---|
    | `network_output`, `update`, `act`, `greedy` | On tensors, and compiled if possible |
    | `learn`, `act_inputs` | In plain Python, before each call of `update` or `act` |

    Code compiles if its shapes are fixed, it does not call `.item()`, and it does not branch on a tensor. Torch's
    random functions compile only on the CPU, so draw noise in `learn` or `act_inputs` and pass it in.

    Args:
        cfg: The `policy` section of a config. The settings cannot change once the policy is built.
        model: Your own network. By default the policy builds the one that `cfg` describes. If `cfg` has no shapes, that
            happens when the policy first meets an env, a dataset or saved weights.
        enable_field: Which of `"learn"`, `"collect"` and `"eval"` may be used. All three by default.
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
                f"{type(self).__name__} has its own __init__, so it needs the model's shapes at once. Move that code "
                "to build(), or set env.env_id, or set policy.model.obs_shape and action_shape."
            )
        return self._model_class()(**keywords)

    def _model_class(self) -> Callable[..., nn.Module]:
        if (kind := self.model_config.get("type", self.default_model)) is None:
            raise ConfigError(f"{type(self).__name__} has no default_model. Set policy.model.type, or pass model=.")
        return MODEL_REGISTRY.resolve(kind)

    def configure(self, seed: int, executor: Executor, max_env_step: int | None) -> None:
        """Set the run's seed, executor and step budget. The first built-in middleware with a config calls this."""
        self._seed_streams(seed)
        self.executor, self.max_env_step, self.configured = executor, max_env_step, True

    def _seed_streams(self, seed: int) -> None:
        self.act_noise = random_stream(seed, "collector", "policy")
        self.learn_noise = random_stream(seed, "learner", "policy")

    # Settings and spaces.

    @classmethod
    def default_config(cls) -> EasyDict:
        """Return DI-engine's defaults, for its scripts. For ding_like's, build a policy from `{}` and read `cfg`."""
        return EasyDict(cls.Config().model_dump() | {"model": cls.model_defaults(None)})

    @property
    def cfg(self) -> EasyDict:
        """A copy of the settings, as a dict. Changing the copy does not change the policy."""
        return EasyDict(self.settings.model_dump() | {"model": dict(self.model_config)})

    @classmethod
    def complete_model_config(
        cls, model: Mapping[str, object], observation_space: Space | None = None, action_space: Space | None = None
    ) -> State:
        """Return `policy.model` with its defaults, and with shapes if spaces are given. Unsuitable spaces raise."""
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
        """Return the `convolve` argument that the model needs for these spaces. True is the model's default."""
        convolve = convolve_for(network_layout(ObservationLayout(observation_space), action_spec(action_space)).leaves)
        kind = stock_family(model.get("type", cls.default_model))
        return convolve if kind and must_be_told(kind, model, "convolve", convolve) else True

    def bind(self, observation_space: Space, action_space: Space) -> None:
        """Tell the policy the env's spaces, and check that the algorithm and the model fit them.

        Collectors and evaluators call this for you. In your own loop, call it first: otherwise the policy assumes float
        observations of `model.obs_shape`. Any later env must have the same action space, and observations that are
        encoded in the same way.
        """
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
                "policy.learn.ignore_done cannot be used with an action mask, because an ended episode has no legal "
                "action to bootstrap from. Set policy.learn.ignore_done=false."
            )
        # Statistics that were gathered or loaded before the env was known stay, if they still mean the same.
        if not self.has_spaces or encoding_of(layout) != self.preprocess.encoding:
            self.preprocess = Preprocessor(layout, self.model_config["obs_shape"], self.settings.obs_norm)
            self.preprocess.to(self.device)
        self.preprocess.drops_mask = self.masked
        self.observations, self.actions, self.has_spaces, self._model_fits = observations, actions, True, False
        self.executor.forget()

    def require_spaces(self) -> None:
        """Raise `ConfigError` if the spaces are not known yet, or if the model does not fit them."""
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
        """The policy's interface for learning from batches."""
        return LearnView(self._if_enabled("learn"))

    @property
    def collect_mode(self) -> CollectView[Self]:
        """The policy's interface for acting with exploration, and for building transitions."""
        return CollectView(self._if_enabled("collect"))

    @property
    def eval_mode(self) -> EvalView[Self]:
        """The policy's interface for acting deterministically."""
        return EvalView(self._if_enabled("eval"))

    def _if_enabled(self, view: str) -> Self:
        if view not in self.enabled_views:
            raise PipelineError(f"The policy was built without '{view}' in enable_field. Add it, or leave that out.")
        return self

    def unsaved_attributes(self) -> State:
        """Return a subclass's attributes that `state_dict` does not save. Resuming reports those that had changed."""
        return {name: value for name, value in own_attributes(self).items() if name != "update_count"}

    def get_extra_state(self) -> State:
        """Return what `state_dict` saves besides tensors, such as the update count and the random generators."""
        return {
            "update_count": self.update_count,
            "act_noise": self.act_noise.bit_generator.state,
            "learn_noise": self.learn_noise.bit_generator.state,
            "executor": self.executor.state_dict(),
            "literal_bounds": self.has_spaces and isinstance(self.actions.space, LiteralBox),
        }

    def set_extra_state(self, state: State) -> None:
        """Restore what `get_extra_state` returned."""
        if state.get("literal_bounds", True) and self.has_spaces:  # Older snapshots took every bound as it stands.
            self.actions = action_spec(literally(self.actions.space))
        self.update_count = state["update_count"]
        self.act_noise.bit_generator.state = state["act_noise"]
        self.learn_noise.bit_generator.state = state["learn_noise"]
        self.executor = restore_executor(state["executor"], self.executor)
