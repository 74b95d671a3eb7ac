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
    """The attributes that an algorithm declares, the methods that it defines, and the helpers that it may call."""

    # What an algorithm declares.

    Config: ClassVar[type[PolicyConfig]] = PolicyConfig
    """The class of the algorithm's settings. A new group of keys within it extends `schema.Section`."""
    data_spec: ClassVar[DataSpec] = DataSpec()
    """Where batches come from, and which outputs of acting are stored.

    The default is a replay buffer that stores only `action`. To store `logit` too, declare
    `DataSpec(recorded=("action", "logit"))`.
    """
    parts: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("model", "preprocess", "reward_scaler", "return_moments"), "acting"),
        "target_model": "training",
    }
    """The role of each submodule, which decides where it is saved. A subclass's entries are added to these.

    | Role | The submodule is | Default for |
    |---|---|---|
    | `acting` | Needed to act, and saved in checkpoints | `model` and the normalisers |
    | `warm_start` | Saved in checkpoints, for another run's `init_from` | Nothing |
    | `training` | Saved only in the snapshots that a run resumes from | `target_model` and optimisers |

    Checkpoints also keep any submodule without a role. To leave one out, declare
    `parts = {"target_critic": "training"}`.
    """
    companions: ClassVar[tuple[str, ...]] = ()
    """A shorter way to declare `parts` with the role `warm_start`."""
    acting: Actor = Stochastic()
    """How the result of `network_output` becomes actions: an object from `ding_like.policy.actors`.

    To act in a way that none of those offers, define `act_inputs`, `act` and `greedy` instead of `network_output`.
    """
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    """Which of `discrete`, `continuous` and `multi_discrete` actions the algorithm supports."""
    needs_bounded_actions: ClassVar[bool] = False
    """Whether a Box of actions must have finite bounds."""
    for_discrete_actions: ClassVar[str | None] = None
    """The name of the algorithm that replaces this one if the actions are discrete."""
    default_model: ClassVar[str | None] = None
    """The registered name of the model to build if the user gives none, such as `"dqn"` or `"vac"`."""
    model_keywords: ClassVar[dict[str, object]] = {}
    """The arguments that the default model needs for this algorithm."""
    model_form: ClassVar[str] = ""
    """What a user's model must look like, as a sentence for errors."""
    metrics: ClassVar[tuple[str, ...]] = ("total_loss",)
    """The names of the metrics that `learn` returns."""
    reported_rates: ClassVar[Mapping[str, str]] = {}
    """The metrics that are learning rates, each with the name of its optimiser. `run_update` adds them."""
    splits_batches: ClassVar[bool] = True
    """Whether a batch may be split among several data-parallel learners."""
    state_size = 0
    """The size of one env's recurrent state. It is 0 for a policy without memory."""

    # What it has.

    settings: ConfigT
    """The validated settings, as an instance of `Config`."""
    model_config: State
    """`settings.model`, completed with defaults and shapes."""
    preprocess: Preprocessor = submodule()
    """Call this on raw observations to encode and normalise them for the network."""
    reward_scaler: RewardScaler | None
    """The running statistics of `reward_norm`, or None if that is off. Use them through `scale_reward`."""
    has_spaces = False
    """Whether `observations`, `actions` and `preprocess` exist yet, from an env or from the model's shapes."""
    bound = False
    """Whether `bind` has given the policy the spaces of a real env or dataset."""
    observations: ObservationLayout
    """The observation space, and how its values are stored."""
    actions: ActionSpec
    """The action space. `actions.distribution(logit)` returns a distribution with `log_prob` and `entropy`."""
    masked = False
    """Whether the observations carry an action mask."""
    act_noise: np.random.Generator
    """The seeded generator for exploration. Its state is saved, so a resumed run draws the same numbers."""
    learn_noise: np.random.Generator
    """The seeded generator for updates. Its state is saved too."""
    window: Window | None
    """The layout of replayed sequences, or None for an algorithm that learns from single transitions.

    The sequences come from an ordinary `DequeBuffer`. `OffPolicyLearner` and `offpolicy_data_fetcher` sample a
    transition, cut its episode into blocks of the learned length, and take the block with that transition. They add the
    burn-in steps before the block and `nstep - 1` steps after it. The cuts fall at random, or at multiples of the
    length if you set `policy.other.replay_buffer.sliced` or build `DequeBuffer(size, sliced=True)`. The loss averages
    over each block, so all stored steps have equal weight, even the first of an episode.

    `ctx.train_data` holds the sequences one after another, each with `window.steps` rows. Middleware may change the
    values in these rows, but not their order or number.

    | Column | Meaning |
    |---|---|
    | `valid` | False for padding outside the stored part of the episode. Padding repeats the nearest row |
    | `in_loss` | True for the steps that the loss covers |
    | `reward`, `discount` | The values of the single step. The policy computes the n-step returns |
    | `next_obs` | Read only from a sequence's last row. For other rows, the policy reads the next row's `obs` |
    """
    view_memories: dict[str, Memory]
    """The recurrent states of `collect_mode` and `eval_mode`."""
    origin: State = {}  # noqa: RUF012 (replaced, never changed)
    """A description of the dataset that the policy learned from."""
    envs: State = {}  # noqa: RUF012
    """Descriptions of the envs that the policy was used with, by their role in the run."""
    acts_eagerly = False
    """Whether acting is left uncompiled. A collector whose batch size keeps changing may set this."""

    # What an algorithm defines.

    def build(self) -> None:
        """Create the target networks and optimisers for `self.model`. This is called once.

        Keep all training state in modules, parameters and buffers, because those are saved. If any other attribute
        changes during training, resuming the run reports its name.
        """
        raise NotImplementedError

    def check_model(self, obs: TensorTree) -> None:
        """Run the model on a few preprocessed observations, and raise ValueError if an output has the wrong shape."""
        raise NotImplementedError

    @open_signature
    def network_output(self, obs: TensorTree, *more: Tensor) -> Columns:
        """Run the network on raw observations [B, ...], and return the dict that `acting` reads.

        Pass the observations through `preprocess` first. `more` holds the result of `model_noise`, or the recurrent
        state.
        """
        raise NotImplementedError

    @open_signature
    def update(self, batch: Columns, *noise: Tensor, **phase: bool) -> dict[str, Tensor]:
        """Take one gradient step, and return a dict with `total_loss` and any other metrics to log.

        Observations are raw, so pass them through `preprocess`. Box actions are scaled to [-1, 1]. In a batch from a
        replay buffer, `discount` is gamma ** n for an n-step return, or 0 after termination. For prioritised replay,
        weight the loss by the column `priority_IS`, and return a `priority` for each row.

        A `total_loss` that is not finite stops the run.
        """
        raise NotImplementedError

    def learn(self, batch: Batch) -> Columns | list[Columns]:
        """Learn from a batch by calling `run_update`. Return one update's metrics, or a list for several updates.

        This runs in plain Python, so draw noise from `learn_noise` here, and decide here which networks to update.
        """
        raise NotImplementedError

    # What it may replace.

    @open_signature
    def act(self, obs: TensorTree, *inputs: Tensor) -> Columns:
        """Return a dict with the exploring `action`. `inputs` are the arrays of `act_inputs`, then any state."""
        count = self.acting.input_count
        output = self.network_output(obs, *inputs[count:])
        return self.acting.explore(self.actions, output, self.legal(obs), *inputs[:count])

    @open_signature
    def greedy(self, obs: TensorTree, *state: Tensor) -> Columns:
        """Return a dict with the deterministic `action`, for evaluation and `load_policy`. Observations are raw.

        This is compiled only for long evaluations.
        """
        return self.acting.greedy(self.actions, self.network_output(obs, *state), self.legal(obs))

    @open_signature
    def act_inputs(self, rows: int, **kwargs: float) -> tuple[Tree, ...]:
        """Draw the random arrays for one call of `act` from `act_noise`, and return them as a tuple."""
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
        """Return columns to store that acting did not need. They are computed once for the whole rollout."""
        return {}

    def reset(self, env_ids: Iterable[int] | None = None) -> None:
        """A hook that a view's `reset` calls when these envs' episodes end. Built-in policies do nothing here."""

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
        """Return a replayed batch's `discount`, set to zero where the next observation has no legal action."""
        legal = self.legal(batch["next_obs"])
        return batch["discount"] if legal is None else batch["discount"] * legal.any(1)

    def scale_reward(self, reward: Tensor) -> Tensor:
        """Return the rewards, normalised if `policy.reward_norm` is on."""
        return reward if self.reward_scaler is None else self.reward_scaler(reward)

    # What collectors, evaluators and views call.

    def bind(self, observation_space: Space, action_space: Space) -> None:
        """Fix the spaces that the policy acts in, or refuse them."""
        raise NotImplementedError

    def require_spaces(self) -> None:
        """Refuse to go on without spaces, or with a model that does not fit them."""
        raise NotImplementedError

    def describe_spaces(self) -> State | None:
        """Return the observation and action spaces as plain data, or None before `bind`."""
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
        """Act with exploration on a batch of observations. Return `action` and the rest of `data_spec.recorded`.

        A recurrent policy keeps no state itself. Pass `state`, an array [B, `state_size`], and keep the output
        `next_state` for the next call. An episode begins with zeros, which is also the default. The output `prev_state`
        is the state that was used.
        """
        states = self._ready_to_act(obs, state)
        inputs, start = (obs, *self.checked_act_inputs(count_rows(obs), kwargs), *states), clock()
        output = (Executor() if self.acts_eagerly else self.executor).run(self, "act", inputs, {}, False)
        SECONDS["acting"] += clock() - start
        return output | {"prev_state": states[0]} if states else output

    def exploit(self, obs: Tree, state: np.ndarray | None = None, **kwargs: object) -> Columns:
        """Act deterministically on a batch of observations. `state` and `next_state` work as in `explore`.

        This is never compiled, so a loaded checkpoint acts at once and needs no compiler.
        """
        return self.run_eagerly("greedy", obs, *self._ready_to_act(obs, state), **kwargs)

    def act_at_random(self, obs: Tree, rng: np.random.Generator, state: np.ndarray | None = None) -> Columns:
        """Return uniformly random legal actions, for the steps before learning starts."""
        mask = obs[MASK] if self.masked and isinstance(obs, dict) else None
        return {"action": self.actions.sample(rng, count_rows(obs), mask)}

    def checked_act_inputs(self, rows: int, kwargs: Mapping[str, object]) -> tuple[Tree, ...]:
        """Call `act_inputs`, but raise an error if `eps` is given to a policy that is not epsilon-greedy."""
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
        """Update the statistics of `obs_norm` from a rollout, if that setting is on."""
        if self.settings.obs_norm:
            self.preprocess.observe(batch.arrays["obs"])

    def track_rewards(self, batch: Batch) -> None:
        """Update the statistics of `reward_norm` from a rollout, if that setting is on."""
        if self.reward_scaler is not None:
            self.reward_scaler.observe(batch)

    def prepare(self, batch: Batch) -> None:
        """Update the normalisers from one env's steps, in time order. On-policy algorithms also add advantages."""
        self.track_observations(batch)
        self.track_rewards(batch)
