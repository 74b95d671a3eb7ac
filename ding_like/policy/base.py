"""What all algorithms share: settings, spaces, normalisers, random streams and the executor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, cast

import numpy as np
import torch
from easydict import EasyDict
from gymnasium import spaces
from torch import Tensor, nn
from typing_extensions import TypeVar

from ding_like.config.schema import PolicyConfig, Schedule
from ding_like.config.validate import validate_policy
from ding_like.data.buffer.sequences import Window
from ding_like.executor import Executor, restore_executor
from ding_like.model.encoder import convolve_for
from ding_like.model.layers import Convolve, stock_arguments
from ding_like.model.moments import RunningMoments
from ding_like.policy.memory import Memory
from ding_like.policy.model_checks import require_built, try_model
from ding_like.policy.modes import Modes
from ding_like.policy.normalisers import RewardScaler
from ding_like.policy.optim import Adam, Scheduled
from ding_like.policy.parts import Role, own_attributes
from ding_like.policy.preprocessing import Preprocessor, encoded_obs_shape, encoding_of, must_flatten
from ding_like.policy.space_checks import checked_actions, fit_action_shape, require_bounds, spaces_of_shapes
from ding_like.policy.updating import Updating
from ding_like.policy.views import CollectView, EvalView, LearnView
from ding_like.rl_utils.distributions import split_choices
from ding_like.rl_utils.masks import uniform_action
from ding_like.spaces import (
    MASK,
    ActionSpec,
    LiteralBox,
    ObservationLayout,
    action_spec,
    has_mask,
    holds_mask,
    literally,
    network_layout,
    require_a_legal_action,
    space_to_dict,
)
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.registry import MODEL_REGISTRY, import_module
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.streams import random_stream
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import Tree, tree_leaves

_VIEWS = ("learn", "collect", "eval")
_WITHOUT_MODES = (Adam, Preprocessor, RewardScaler, RunningMoments, Scheduled)
INTERFACE_KEYS = ("obs_shape", "action_shape", "action_space")
"""The keys of `policy.model` that the policy itself reads."""


ConfigT = TypeVar("ConfigT", bound=PolicyConfig, default=PolicyConfig, covariant=True)
R = TypeVar("R")


def open_signature(method: Callable[..., R]) -> Callable[..., R]:
    """Tell type checkers that an override names its own arguments, such as its noise, in place of `*` and `**`."""
    return method


class Policy(Updating, Generic[ConfigT]):
    """An algorithm. It knows no env, buffer, context or logger.

    `act`, `greedy` and `update` are plain torch, with fixed shapes, no `.item()` and no branching on tensors, so that
    an executor can trace them. `act_inputs` and `learn` are their host preludes: they draw the noise and pick the
    phase. Observations come in raw, and Box actions are on the scale [-1, 1].
    """

    Config: ClassVar[type[PolicyConfig]] = PolicyConfig
    default_model: ClassVar[str]
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    needs_bounded_actions: ClassVar[bool] = False
    data_spec: DataSpec = DataSpec()
    """Where its batches come from, and their columns. `build` may add to what is recorded."""
    parts: ClassVar[dict[str, Role]] = {
        "model": "acting",
        "preprocess": "acting",
        "reward_scaler": "acting",
        "return_moments": "acting",
        "target_model": "training",
    }
    """The role of each submodule, which decides what checkpoints keep and what collectors are sent."""
    epsilon_greedy: ClassVar[bool] = False
    splits_batches: ClassVar[bool] = True
    """Whether several learners may each take some rows, or some sequences, of a batch."""
    metrics: ClassVar[tuple[str, ...]] = ("total_loss",)
    """The numbers that `learn` reports."""
    reported_rates: ClassVar[Mapping[str, str]] = {}
    """The metrics that are learning rates, each with the name of its optimiser. `run_update` adds them."""
    model_form: ClassVar[str] = ""
    """What a user's model must look like, as a sentence for errors."""

    settings: ConfigT
    actions: ActionSpec
    max_env_step: int | None
    observations: ObservationLayout
    model: nn.Module = submodule()
    preprocess: Preprocessor = submodule()
    masked = False
    """Whether the observations carry an action mask."""
    origin: Mapping[str, Any] = {}
    """What it remembers of the dataset that it learned from."""
    envs: Mapping[str, Any] = {}
    """By role, the description of the env that it was connected to."""
    companions: ClassVar[tuple[str, ...]] = ()
    """A shorter way to declare `parts` with the role `warm_start`."""
    acts_eagerly = False
    """Set by a collector whose batch size keeps changing, as each size would cost a compilation. It may pad instead."""
    state_size = 0
    """The numbers that each env's `Memory` holds. If there are any, `explore` and `exploit` take them as `state`."""

    def __init__(
        self, cfg: Mapping[str, Any], model: nn.Module | None = None, enable_field: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        self.settings = cast(ConfigT, validate_policy(type(self), cfg))
        self.enabled_views = tuple(_VIEWS if enable_field is None else enable_field)
        if unknown := set(self.enabled_views) - set(_VIEWS):
            raise ConfigError(f"enable_field has {sorted(unknown)}; choose among {', '.join(_VIEWS)}.")
        self.model_config = self.complete_model_config(dict(self.settings.model))
        self.model_was_given = model is not None
        self._check_start = getattr(cfg, "_check_start", None)  # Left there by a config with `init_from`.
        self.model = self._make_model() if model is None else model
        require_built(self.model)
        if model is not None and (arguments := stock_arguments(model)):
            # A script may have built it with other shapes than the config's, or with a config that has none.
            self.model_config |= {key: arguments[key] for key in INTERFACE_KEYS if key in arguments}
        self.device = torch.device("cuda" if self.settings.cuda and torch.cuda.is_available() else "cpu")
        if self.device.type == "cuda":
            torch.backends.cudnn.deterministic = True  # Its quickest convolutions add in any order.
        self.reward_scaler = RewardScaler(self.settings.discount_factor) if self.settings.reward_norm else None
        self.executor = Executor()
        self.update_count, self.max_env_step, self.configured, self.bound = 0, None, False, False
        self._model_fits = False
        self._seed_streams(torch.initial_seed())  # Outside a pipeline, the noise follows `set_pkg_seed`.
        self.window = self.replay_window(self.settings)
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

    # What an algorithm defines.

    def build(self) -> None:
        """Create the target networks and optimisers for `self.model`."""
        raise NotImplementedError

    def check_model(self, obs: Tree) -> None:
        """Run the model on a few preprocessed observations, and raise ValueError if an output has the wrong shape."""
        raise NotImplementedError

    @open_signature
    def act(self, obs: Tree, *inputs: Tensor) -> dict[str, Tree]:
        """Return the exploring `action` for raw observations [B, ...], given what `act_inputs` drew."""
        raise NotImplementedError

    @open_signature
    def update(self, batch: dict[str, Tree], *noise: Tensor, **phase: bool) -> dict[str, Tensor]:
        """Take one gradient step, and return `total_loss` with the other metrics."""
        raise NotImplementedError

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        """Return the deterministic `action` for raw observations [B, ...]."""
        raise NotImplementedError

    def explore(self, obs: Tree, **kwargs: Any) -> dict[str, Any]:
        """Return new arrays [B, ...] for training: `action`, and whatever else `data_spec.recorded` names."""
        if "eps" in kwargs and not self.epsilon_greedy:
            raise PipelineError(f"{type(self).__name__} explores without `eps`. Leave out eps_greedy_handler.")
        if self.masked:
            require_a_legal_action(obs[MASK], self.actions.counts)
        rows = len(tree_leaves(obs)[0] if isinstance(obs, dict) else obs)
        return self.run("act", obs, *self.act_inputs(rows, **kwargs))

    def postprocess_rollout(self, obs: Tree) -> dict[str, Any]:
        """Return the collected columns that acting does not need, for a whole rollout's observations at once."""
        return {}

    @open_signature
    def act_inputs(self, rows: int, **kwargs: Any) -> tuple[np.ndarray, ...]:
        """Draw what `act` takes after the observations, such as noise. Define this, or else `explore`."""
        raise NotImplementedError

    def learn(self, batch: Batch) -> Any:
        """Learn from a batch. Return the metrics of one update as a dict, or of several as a list."""
        raise NotImplementedError

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        """Return the keywords that the stock model needs for this algorithm."""
        return {}

    @classmethod
    def replay_window(cls, settings: Any) -> Window | None:
        """Return the form of the sequences that the algorithm replays, or None if it takes single transitions."""
        return None

    # Settings and spaces.

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(cls.Config().model_dump() | {"model": cls.model_defaults(None)})

    @property
    def cfg(self) -> EasyDict:
        """A copy of the settings. They are fixed when the policy is built, as a compiled step bakes them in."""
        return EasyDict(self.settings.model_dump() | {"model": dict(self.model_config)})

    @classmethod
    def complete_model_config(
        cls, model: dict[str, Any], observation_space: Any = None, action_space: Any = None
    ) -> dict[str, Any]:
        """Return `policy.model` with defaults and, given spaces, with shapes. Refuses spaces that do not fit."""
        actions = None if action_space is None else checked_actions(cls, action_space)
        stock = model.get("type", cls.default_model) == cls.default_model
        given = {key: value for key, value in model.items() if value is not None or key not in INTERFACE_KEYS}
        model = (cls.model_defaults(actions) if stock else {}) | given
        if actions is not None:
            layout = network_layout(ObservationLayout(observation_space), actions)
            must_flatten(layout, model.setdefault("obs_shape", encoded_obs_shape(layout)))
            fit_action_shape(model, actions)
        return model

    @classmethod
    def convolve_in(cls, observation_space: spaces.Space, action_space: spaces.Space) -> Convolve:
        """Return the stock model's `convolve` for these spaces."""
        return convolve_for(network_layout(ObservationLayout(observation_space), action_spec(action_space)).leaves)

    def bind(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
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
        self.model_config = self.complete_model_config(self.model_config, observation_space, action_space)
        require_bounds(type(self), action_space)
        self._use_spaces(observation_space, action_space)
        self.require_spaces()
        self.bound = True

    def _use_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        observations, actions = ObservationLayout(observation_space), action_spec(action_space)
        layout, self.masked = network_layout(observations, actions), has_mask(observations, actions)
        if self.masked and self.settings.learn.ignore_done:
            raise ConfigError(
                "An ended episode has no legal action to bootstrap from. Turn policy.learn.ignore_done off."
            )
        # Statistics that were gathered or loaded before the env was known stay, if they still mean the same.
        if not hasattr(self, "preprocess") or encoding_of(layout) != self.preprocess.encoding:
            self.preprocess = Preprocessor(layout, self.model_config["obs_shape"], self.settings.obs_norm)
            self.preprocess.to(self.device)
        self.preprocess.drops_mask = self.masked
        self.observations, self.actions, self._model_fits = observations, actions, False
        self.executor.forget()

    def require_spaces(self) -> None:
        """Refuse to go on without spaces, bound or assumed from the shapes, or with a model that does not fit them."""
        if not hasattr(self, "preprocess"):
            raise ConfigError(
                "The policy does not know its spaces. Set policy.model.obs_shape and action_shape, or call "
                "policy.bind(observation_space, action_space)."
            )
        if not self._model_fits:
            try_model(self)
            self._model_fits = True

    def _make_model(self) -> nn.Module:
        for name in self.settings.import_names:
            import_module(name)
        keywords = {key: value for key, value in self.model_config.items() if key not in ("type", "import_names")}
        if not {"obs_shape", "action_shape"} <= keywords.keys():
            raise ConfigError("To build a model, set env.env_id, or else policy.model.obs_shape and action_shape.")
        return MODEL_REGISTRY.resolve(self.model_config.get("type", self.default_model))(**keywords)

    # Running.

    def configure(self, seed: int, executor: Executor, max_env_step: int | None) -> None:
        """Take the run's seed, executor and budget. The first middleware that is given the config calls this."""
        self._seed_streams(seed)
        self.executor, self.max_env_step, self.configured = executor, max_env_step, True

    def _seed_streams(self, seed: int) -> None:
        self.act_noise = random_stream(seed, "collector", "policy")
        self.learn_noise = random_stream(seed, "learner", "policy")

    def run(self, method: str, *inputs: Tree, **constants: Any) -> dict[str, Any]:
        """Run a method on trees of arrays through the executor. Scalar outputs return as floats, others as arrays."""
        training, start = method == "update", clock()
        executor = Executor() if self.acts_eagerly and not training else self.executor
        output = executor.run(self, method, inputs, constants, training)
        SECONDS["updates" if training else "acting"] += clock() - start
        return output

    def run_eagerly(self, method: str, *inputs: Tree, **constants: Any) -> dict[str, Any]:
        """The same, for a method that is too rare, or whose batch size varies too much, to be worth compiling."""
        return Executor().run(self, method, inputs, constants, training=False)

    def exploit(self, obs: Tree, **kwargs: Any) -> dict[str, Any]:
        """Return deterministic actions. Always eager, so that a loaded checkpoint acts at once, with no compiler."""
        if self.masked:
            require_a_legal_action(obs[MASK], self.actions.counts)
        return self.run_eagerly("greedy", obs, **kwargs)

    def act_at_random(self, obs: Tree, rng: np.random.Generator) -> dict[str, Any]:
        """Return uniform, legal actions, for warming up."""
        rows = len(tree_leaves(obs)[0])
        if not self.masked:
            return {"action": self.actions.sample(rng, rows)}
        require_a_legal_action(obs[MASK], self.actions.counts)
        legal = torch.from_numpy(obs[MASK] != 0)
        if not self.actions.discrete:
            scores = torch.from_numpy(rng.random(legal.shape)).masked_fill(~legal, -1)
            return {"action": split_choices(scores, self.actions.counts, -1).argmax(-1).numpy()}
        return {"action": uniform_action(torch.from_numpy(rng.random(rows)), self.actions.size, legal).numpy()}

    def legal(self, obs: Tree) -> Tensor | None:
        """Return which actions raw observations allow, [B, A], or None if they carry no mask."""
        return obs[MASK] != 0 if self.masked else None

    def discount_of(self, batch: dict[str, Any]) -> Tensor:
        """Return a replayed batch's `discount`, but zero where no action is legal: no update trains those values."""
        legal = self.legal(batch["next_obs"])
        return batch["discount"] if legal is None else batch["discount"] * legal.any(1)

    def set_env_step(self, env_step: int) -> None:
        for schedule in self._schedules:
            schedule.move_to(env_step, self.max_env_step)

    def track_observations(self, batch: Batch) -> None:
        """Update the observation normaliser, if there is one, from one collection."""
        if self.settings.obs_norm:
            self.preprocess.observe(batch.arrays["obs"])

    def track_rewards(self, batch: Batch) -> None:
        if self.reward_scaler is not None:
            self.reward_scaler.observe(batch)

    def prepare(self, batch: Batch) -> None:
        """Do to one env's steps, in time order, what a pipeline's middleware would do before learning from them."""
        self.track_observations(batch)
        self.track_rewards(batch)

    def scale_reward(self, reward: Tensor) -> Tensor:
        return reward if self.reward_scaler is None else self.reward_scaler(reward)

    def reset(self, env_ids: Iterable[int] | None = None) -> None:
        """Hear that these envs' episodes have ended. No stock policy needs to: a `Memory` holds recurrent state."""

    def train(self, mode: bool = True) -> Self:
        """Target networks, and the frozen parts of the others, stay in evaluation mode."""
        self.__dict__["training"] = mode
        self._modes.set(mode)
        return self

    # Views and state.

    @property
    def learn_mode(self) -> LearnView:
        return LearnView(self._if_enabled("learn"))

    @property
    def collect_mode(self) -> CollectView:
        return CollectView(self._if_enabled("collect"))

    @property
    def eval_mode(self) -> EvalView:
        return EvalView(self._if_enabled("eval"))

    def _if_enabled(self, view: str) -> Self:
        if view not in self.enabled_views:
            raise PipelineError(f"The policy was built without '{view}' in enable_field. Add it, or leave that out.")
        return self

    def parts_for(self, *roles: Role) -> dict[str, nn.Module]:
        """Return the submodules that have one of these roles, by name. An optimiser's is `training`."""
        declared = self.parts | dict.fromkeys(self.companions, "warm_start")
        children = self.named_children()
        return {
            name: part
            for name, part in children
            if declared.get(name, "training" if isinstance(part, Adam) else None) in roles
        }

    def describe_spaces(self) -> dict[str, Any] | None:
        if not self.bound:
            return None
        return {"observation": space_to_dict(self.observations.space), "action": space_to_dict(self.actions.space)}

    def unsaved_attributes(self) -> dict[str, Any]:
        """Return what a subclass keeps outside `state_dict`. A resume reports those that have changed."""
        return {name: value for name, value in own_attributes(self).items() if name != "update_count"}

    def get_extra_state(self) -> dict[str, Any]:
        return {
            "update_count": self.update_count,
            "act_noise": self.act_noise.bit_generator.state,
            "learn_noise": self.learn_noise.bit_generator.state,
            "executor": self.executor.state_dict(),
            "literal_bounds": hasattr(self, "actions") and isinstance(self.actions.space, LiteralBox),
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state.get("literal_bounds", True) and hasattr(self, "actions"):  # Older snapshots took every bound so.
            self.actions = action_spec(literally(self.actions.space))
        self.update_count = state["update_count"]
        self.act_noise.bit_generator.state = state["act_noise"]
        self.learn_noise.bit_generator.state = state["learn_noise"]
        self.executor = restore_executor(state["executor"], self.executor)
