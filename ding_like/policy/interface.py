"""What an algorithm declares, what it defines, and what it may call. Subclass `Policy`, which completes this."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar, Generic, Literal

import numpy as np
from gymnasium import Space
from torch import Tensor, nn
from typing_extensions import TypeVar

from ding_like.config.schema import PolicyConfig
from ding_like.data.buffer.sequences import Window
from ding_like.executor import Executor
from ding_like.policy.actors import Actor, EpsilonGreedy, Stochastic, open_signature
from ding_like.policy.memory import Memory
from ding_like.policy.normalisers import RewardScaler
from ding_like.policy.optim import Optimizer
from ding_like.policy.preprocessing import Preprocessor
from ding_like.policy.updating import Updating
from ding_like.spaces import MASK, ActionSpec, ObservationLayout, require_a_legal_action, space_to_dict
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.errors import PipelineError
from ding_like.utils.state import State
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import Columns, TensorTree, Tree, tree_leaves

ConfigT = TypeVar("ConfigT", bound=PolicyConfig, default=PolicyConfig, covariant=True)
Role = Literal["acting", "warm_start", "training"]
"""Checkpoints keep, and collectors are sent, the parts for `acting` and for another run's `warm_start`. Only
snapshots keep those for `training`."""
EVERY_KIND = ("discrete", "continuous", "multi_discrete")
"""The `action_kinds` of an algorithm that goes by `ActionSpec` alone. It also takes kinds that users register."""


def count_rows(obs: Tree) -> int:
    return len(tree_leaves(obs)[0] if isinstance(obs, dict) else obs)


class PolicyInterface(Updating, Generic[ConfigT]):
    """`act`, `greedy` and `update` are plain torch, with fixed shapes, no `.item()` and no branching on tensors, so
    that an executor can trace them. `act_inputs` and `learn` run in Python before each traced step. They draw random
    numbers and choose which networks to update. Observations come in raw, and Box actions are on the scale [-1, 1].
    """

    # What an algorithm declares.

    Config: ClassVar[type[PolicyConfig]] = PolicyConfig
    data_spec: ClassVar[DataSpec] = DataSpec()
    """Where its batches come from, and their columns."""
    parts: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("model", "preprocess", "reward_scaler", "return_moments"), "acting"),
        "target_model": "training",
    }
    """The role of each submodule. A subclass's entries join these. Checkpoints keep any other but an optimiser."""
    companions: ClassVar[tuple[str, ...]] = ()
    """A shorter way to declare `parts` with the role `warm_start`."""
    acting: Actor = Stochastic()
    """How `network_output` becomes actions."""
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    needs_bounded_actions: ClassVar[bool] = False
    for_discrete_actions: ClassVar[str | None] = None
    """The algorithm that a config takes in this one's place if the actions are discrete."""
    default_model: ClassVar[str | None] = None
    model_keywords: ClassVar[dict[str, object]] = {}
    """The arguments that the default model needs for this algorithm."""
    model_form: ClassVar[str] = ""
    """What a user's model must look like, as a sentence for errors."""
    metrics: ClassVar[tuple[str, ...]] = ("total_loss",)
    """The numbers that `learn` reports."""
    reported_rates: ClassVar[Mapping[str, str]] = {}
    """The metrics that are learning rates, each with the name of its optimiser. `run_update` adds them."""
    splits_batches: ClassVar[bool] = True
    """Whether several learners may each take some rows, or some sequences, of a batch."""
    state_size = 0
    """The numbers in each env's recurrent state. If there are any, `explore` and `exploit` take them as `state`."""

    # What it has.

    settings: ConfigT
    model_config: State
    """`settings.model`, completed with defaults and shapes."""
    preprocess: Preprocessor = submodule()
    reward_scaler: RewardScaler | None
    has_spaces = False
    """Whether `observations`, `actions` and `preprocess` exist yet, from an env or from the model's shapes."""
    bound = False
    """Whether they are from an env or a dataset."""
    observations: ObservationLayout
    actions: ActionSpec
    masked = False
    """Whether the observations carry an action mask."""
    act_noise: np.random.Generator
    learn_noise: np.random.Generator
    window: Window | None
    view_memories: dict[str, Memory]
    origin: State = {}  # noqa: RUF012 (replaced, never changed)
    """What it remembers of the dataset that it learned from."""
    envs: State = {}  # noqa: RUF012
    """By role, the description of the env that it was connected to."""
    acts_eagerly = False
    """Set by a collector whose batch size keeps changing, as each size would cost a compilation. It may pad instead."""

    # What an algorithm defines.

    def build(self) -> None:
        """Create the target networks and optimisers for `self.model`."""
        raise NotImplementedError

    def check_model(self, obs: TensorTree) -> None:
        """Run the model on a few preprocessed observations, and raise ValueError if an output has the wrong shape."""
        raise NotImplementedError

    @open_signature
    def network_output(self, obs: TensorTree, *more: Tensor) -> Columns:
        """Return what `acting` reads, for raw observations [B, ...]. `more` is `model_noise`, or the state."""
        raise NotImplementedError

    @open_signature
    def update(self, batch: Columns, *noise: Tensor, **phase: bool) -> dict[str, Tensor]:
        """Take one gradient step, and return `total_loss` with the other metrics."""
        raise NotImplementedError

    def learn(self, batch: Batch) -> Columns | list[Columns]:
        """Learn from a batch with `run_update`. Return the metrics of one update as a dict, or of several as a list."""
        raise NotImplementedError

    # What it may replace.

    @open_signature
    def act(self, obs: TensorTree, *inputs: Tensor) -> Columns:
        """Return the exploring `action` for raw observations, given what `act_inputs` drew and then any state."""
        count = self.acting.input_count
        output = self.network_output(obs, *inputs[count:])
        return self.acting.explore(self.actions, output, self.legal(obs), *inputs[:count])

    @open_signature
    def greedy(self, obs: TensorTree, *state: Tensor) -> Columns:
        """Return the deterministic `action` for raw observations."""
        return self.acting.greedy(self.actions, self.network_output(obs, *state), self.legal(obs))

    @open_signature
    def act_inputs(self, rows: int, **kwargs: float) -> tuple[Tree, ...]:
        """Draw what `act` takes after the observations."""
        if kwargs.get("eps") is None and self.epsilon_greedy:
            raise PipelineError(
                f"{type(self).__name__} explores with `eps`. Put eps_greedy_handler(cfg) before the collector."
            )
        rng = self.act_noise
        return self.acting.inputs(self.actions, rng, rows, **kwargs) + self.model_noise(rng, 1, rows)

    def model_noise(self, rng: np.random.Generator, passes: int, rows: int) -> tuple[np.ndarray, ...]:
        """Draw the noise that the model itself takes in each of several forward passes, if it takes any."""
        return ()

    def postprocess_rollout(self, obs: Tree) -> Columns:
        """Return the collected columns that acting does not need, for a whole rollout's observations at once."""
        return {}

    def reset(self, env_ids: Iterable[int] | None = None) -> None:
        """Hear that these envs' episodes have ended. No built-in policy needs to: a `Memory` holds recurrent state."""

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> State:
        """Return `model_keywords`, with any that depend on the kind of action."""
        return dict(cls.model_keywords)

    @classmethod
    @open_signature
    def replay_window(cls, settings: PolicyConfig) -> Window | None:
        """Return the form of the sequences that the algorithm replays, or None if it takes single transitions."""
        return None

    # Helpers for `build`, `act` and `update`.

    def also_record(self, name: str) -> None:
        """Add an output of `act` to this policy's `data_spec.recorded`, where that depends on its model."""
        vars(self)["data_spec"] = replace(self.data_spec, recorded=(*self.data_spec.recorded, name))

    def legal(self, obs: TensorTree) -> Tensor | None:
        """Return which actions raw observations allow, [B, A], or None if they carry no mask."""
        return obs[MASK] != 0 if self.masked and isinstance(obs, dict) else None

    def discount_of(self, batch: Columns) -> Tensor:
        """Return a replayed batch's `discount`, but zero where no action is legal: no update trains those values."""
        legal = self.legal(batch["next_obs"])
        return batch["discount"] if legal is None else batch["discount"] * legal.any(1)

    def scale_reward(self, reward: Tensor) -> Tensor:
        return reward if self.reward_scaler is None else self.reward_scaler(reward)

    # What collectors, evaluators and views call.

    def bind(self, observation_space: Space, action_space: Space) -> None:
        """Fix the spaces that the policy acts in, or refuse them."""
        raise NotImplementedError

    def require_spaces(self) -> None:
        """Refuse to go on without spaces, or with a model that does not fit them."""
        raise NotImplementedError

    def describe_spaces(self) -> State | None:
        if not self.bound:
            return None
        return {"observation": space_to_dict(self.observations.space), "action": space_to_dict(self.actions.space)}

    def parts_for(self, *roles: Role) -> dict[str, nn.Module]:
        """Return the submodules that have one of these roles, by name."""
        children = dict(self.named_children())
        optimisers = {name: "training" for name, part in children.items() if isinstance(part, Optimizer)}
        role_of = {**optimisers, **PolicyInterface.parts, **self.parts, **dict.fromkeys(self.companions, "warm_start")}
        return {name: part for name, part in children.items() if role_of.get(name) in roles}

    @property
    def epsilon_greedy(self) -> bool:
        """Whether `explore` takes `eps`."""
        return isinstance(self.acting, EpsilonGreedy)

    def explore(self, obs: Tree, state: np.ndarray | None = None, **kwargs: object) -> Columns:
        """Return new arrays [B, ...] for training: `action`, and whatever else `data_spec.recorded` names.

        Without a `state`, each row is the first of an episode. The state that was used returns as `prev_state`.
        """
        states = self._ready_to_act(obs, state)
        inputs, start = (obs, *self.checked_act_inputs(count_rows(obs), kwargs), *states), clock()
        output = (Executor() if self.acts_eagerly else self.executor).run(self, "act", inputs, {}, False)
        SECONDS["acting"] += clock() - start
        return output | {"prev_state": states[0]} if states else output

    def exploit(self, obs: Tree, state: np.ndarray | None = None, **kwargs: object) -> Columns:
        """Return deterministic actions. Always eager, so that a loaded checkpoint acts at once, with no compiler."""
        return self.run_eagerly("greedy", obs, *self._ready_to_act(obs, state), **kwargs)

    def act_at_random(self, obs: Tree, rng: np.random.Generator, state: np.ndarray | None = None) -> Columns:
        """Return uniform, legal actions, for warming up."""
        mask = obs[MASK] if self.masked and isinstance(obs, dict) else None
        return {"action": self.actions.sample(rng, count_rows(obs), mask)}

    def checked_act_inputs(self, rows: int, kwargs: Mapping[str, object]) -> tuple[Tree, ...]:
        if "eps" in kwargs and not self.epsilon_greedy:
            raise PipelineError(f"{type(self).__name__} explores without `eps`. Leave out eps_greedy_handler.")
        return self.act_inputs(rows, **kwargs)

    def _ready_to_act(self, obs: Tree, state: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Check the mask, and return the recurrent state if there is one."""
        if self.masked and isinstance(obs, dict):
            require_a_legal_action(obs[MASK], self.actions.counts)
        if not self.state_size:
            return ()
        shape = count_rows(obs), self.state_size
        if state is None:
            return (np.zeros(shape, np.float32),)
        if state.shape != shape:
            raise ValueError(f"state must have shape {shape}, but has {tuple(state.shape)}.")
        return (np.asarray(state, np.float32).copy(),)  # It returns as `prev_state`, and a caller may reuse its array.

    def run_eagerly(self, method: str, *inputs: Tree, **constants: object) -> Columns:
        """Run a method that is not worth compiling on trees of arrays. Scalar outputs return as floats."""
        return Executor().run(self, method, inputs, constants, training=False)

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
