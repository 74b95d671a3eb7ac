"""Base classes and field types for the settings of your own algorithm.

An algorithm's `Config` extends `PolicyConfig`, or `OffPolicyConfig` if it uses a replay buffer. The docstring under a
field is the meaning that `ding-like show` prints.
"""

import math
import os
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ding_like.config.schema.best import BestConfig
from ding_like.config.schema.env_schedule import EnvSchedules, share_left
from ding_like.config.schema.fields import (
    Count,
    Fraction,
    ModuleNames,
    NonNegative,
    Number,
    Positive,
    Section,
    Whole,
    refuse_bool,
)
from ding_like.config.schema.measures import InfoKeys
from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.utils.registry import ENV_MANAGER_REGISTRY

__all__ = [
    "CollectConfig",
    "Count",
    "Fraction",
    "LearnConfig",
    "OffPolicyConfig",
    "OffPolicyLearnConfig",
    "PolicyConfig",
    "Positive",
    "Schedule",
    "Section",
]

FORMAT_VERSION = 2


def _refuse_nan(value: float) -> float:
    if math.isnan(value):
        raise ValueError("Input should be a number")
    return value


def _check_folder_name(name: str) -> str:
    if not name.strip() or any(character < " " for character in name):
        raise ValueError("Input should be the name of a folder, without control characters")
    return os.path.expanduser(name)  # noqa: PTH111 (pathlib would also respell the rest of the name)


BelowOne = Annotated[Number, Field(ge=0, lt=1)]


class Schedule(Section):
    """A value that moves from `start` to `end` over env steps, or over updates in an offline run."""

    type: Literal["linear", "cosine", "exp"] = "linear"
    """`linear` goes straight to `end`, reaches it at step `decay`, and stays there. `cosine` does the same along half a
    cosine. `exp` is `end + (start - end) * exp(-step / decay)`."""
    start: NonNegative
    """The first value."""
    end: NonNegative
    """The last value."""
    decay: Count | None = None
    """The length in env steps, or in updates for offline runs and language models. The run's budget if left out."""

    def at(self, env_step: int, max_env_step: int | None = None) -> float:
        """Return the value at `env_step`. `max_env_step` is the length if the schedule has no `decay`."""
        span = self.decay or max_env_step
        if span is None:
            raise ValueError("A schedule needs its own `decay`, or `max_env_step` in the config.")
        return self.end + (self.start - self.end) * share_left(self.type, env_step / span)


PLAIN_MANAGERS = ("base", "subprocess")
"""The values of `env.manager.type` under which plain envs are built one by one."""


def _check_manager_type(name: str) -> str:
    if name not in ENV_MANAGER_REGISTRY and ":" not in name:
        raise ValueError(f"Input should be {', '.join(ENV_MANAGER_REGISTRY)} or module:Name")
    return name


class ManagerConfig(Section):
    type: Annotated[str, AfterValidator(_check_manager_type)] = "base"
    """Step the envs in this process (`base`), in workers (`subprocess`), through gymnasium.make_vec (`vector`), in
    EnvPool (`envpool`), or by your own manager: a name in ENV_MANAGER_REGISTRY, or module:Name."""
    workers: Count | None = None
    """The processes that share the envs under `subprocess`, at most one for each env. If left out, the usable cores;
    with `max_faults`, one for each env."""
    step_timeout: Positive | None = 300.0
    """Seconds after which a step counts as hung; null waits for ever."""
    reset_timeout: Positive | None = 300.0
    """Seconds to build, reset, save or restore an env; null waits for ever."""
    max_faults: Whole = 0
    """How many env faults the run survives. An env that raises, hangs, dies or returns NaN is rebuilt, and its episode
    is truncated at the last good step. Each collector and the evaluator may have this many."""
    context: Literal["fork", "spawn", "forkserver"] | None = None
    """How workers start; `fork` on Linux and `spawn` elsewhere if left out."""


class EnvConfig(Section):
    env_id: str | None = None
    """A Gymnasium id, or the import path of a class or factory, as module:name."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the env."""
    evaluator_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Overrides of `kwargs` for the evaluation envs, during the run and in `ding-like eval`."""
    schedule: EnvSchedules = Field(default_factory=dict)
    """A curriculum: for an attribute of the training envs, or a method named `set_...`, its values over env steps."""
    type: str | None = None
    """A name in ENV_REGISTRY. That class is built from this section, which may then hold its own keys."""
    import_names: ModuleNames = Field(default_factory=list)
    """Modules to import first, because they register the env."""
    collector_env_num: Count = 1
    """The number of training envs, in each collector."""
    evaluator_env_num: Count = 1
    """The number of evaluation envs."""
    n_evaluator_episode: Whole = 4
    """Episodes in each evaluation; 0 turns evaluation off."""
    max_eval_episode_steps: Count = 10_000
    """Steps after which evaluation cuts an episode of an env that declares no time limit."""
    stop_value: Annotated[float, BeforeValidator(refuse_bool), AfterValidator(_refuse_nan)] = 1e10
    """The mean evaluation return at which the run stops."""
    info_keys: InfoKeys = Field(default_factory=dict)
    """Entries of `info` to log, each with `sum`, `mean`, `max`, `min` or `last` over an episode: `{cost: sum}`."""
    manager: ManagerConfig = ManagerConfig()
    """How the envs are stepped."""


class WrapperConfig(Section):
    """What `DingEnvWrapper` reads from the env section. Each appears in a compiled config only if it was given."""

    act_scale: bool = False
    """Wrap the env so that its action space is Box(-1, 1). Rarely needed: actions are scaled to the bounds anyway."""
    rew_clip: bool = False
    """Floor rewards at -10. Reported returns are not floored."""
    mask_in_info: bool = False
    """Whether the env gives an action mask in `info`. If left out, this is detected."""
    use_mask: bool = True
    """False ignores an action mask that is not the `action_mask` entry of the observation."""
    env_wrapper: Any = "default"
    """`default`, or a list of wrappers from the inside out, each a callable or `{type, kwargs}`."""


class LearnConfig(Section):
    """The section `policy.learn`: how the networks are updated."""

    batch_size: Count = 64
    """Transitions in an update. R2D2 and IMPALA count sequences."""
    ignore_done: bool = False
    """Bootstrap after terminal steps too. Time limits always bootstrap."""


class CollectConfig(Section):
    """The section `policy.collect`: how rollouts are collected."""

    n_sample: Count = 8
    """Transitions in each rollout, rounded up to whole steps of all envs. R2D2 and IMPALA count sequences."""
    n_episode: Count | None = None
    """Episodes in each rollout. If set, whole episodes are collected and `n_sample` is not used."""


class EvaluatorConfig(Section):
    eval_freq: Count = 1000
    """Updates between evaluations."""


class EvalConfig(Section):
    evaluator: EvaluatorConfig = EvaluatorConfig()
    """Evaluation during training."""
    best: BestConfig | None = None
    """The metric that picks the best checkpoint, also for `compare`, `plot` and `sweep`. The mean return if null."""


class EpsConfig(Schedule):
    """Epsilon: the probability of a random action."""

    type: Literal["linear", "cosine", "exp"] = "exp"
    start: Fraction = 0.95
    """The initial epsilon."""
    end: Fraction = 0.1
    """The final epsilon."""
    decay: Count | None = 10_000
    """In env steps; the run's `max_env_step` if null."""


class ReplayConfig(Section):
    replay_buffer_size: Count = 10_000
    """The capacity of the replay buffer, in transitions."""
    alpha: NonNegative = 0.6
    """The exponent of priorities."""
    beta: Fraction = 0.4
    """The initial exponent of importance weights."""
    anneal_step: Whole = 100_000
    """Updates over which `beta` rises to 1; 0 keeps it fixed."""


class HerConfig(Section):
    her_strategy: Literal["final", "future", "episode"] = "future"
    """Where the new goal comes from: the episode's last step (`final`), the same or a later step (`future`), or any
    step of the episode (`episode`)."""
    her_replay_k: Count = 1
    """Relabelled transitions for each original one. 4 is usual."""
    episode_size: Count | None = None
    """Episodes in a batch. Used together with `sample_per_episode`."""
    sample_per_episode: Count | None = None
    """Transitions per episode. If `episode_size` is set too, their product replaces `learn.batch_size`."""
    success_terminates: bool | None = None
    """Whether reaching a goal ends the episode. If left out, what the env's `compute_terminated` says, or else true."""
    extra_reward: Literal["keep", "drop"] | None = None
    """How to treat reward terms other than the goal's, such as an action cost. `keep` adds them under any goal, and
    `drop` removes them. If left out, occasional terms away from the goal are kept, and any others are an error."""


class RndConfig(Section):
    type: Literal["rnd"] = "rnd"
    """Random network distillation."""
    obs_shape: Count | list[Count] | dict[str, Any] | None = None
    """The shape of an encoded observation; the policy's if left out."""
    intrinsic_reward_type: Literal["add", "new", "assign"] = "add"
    """`add` the weighted bonus to the reward, `assign` it as the reward, or put it in a `new` column,
    `intrinsic_reward`."""
    intrinsic_reward_weight: NonNegative | Schedule = 0.01
    """The weight of the bonus. An episode's end stops the bonus, so keep it near or below `1 - discount_factor` times a
    terminal reward, or let it fall to 0."""
    learning_rate: Positive = 1e-3
    """Adam's learning rate for the predictor."""
    batch_size: Count = 64
    """Observations in an update of the predictor."""
    hidden_size_list: Annotated[list[Count], Field(min_length=1)] = [64, 64, 128]  # noqa: RUF012
    """The widths of both networks' layers, of which the last is the output."""
    update_per_collect: Count = 100
    """Updates of the predictor after each rollout."""
    buffer_size: Count = 10_000
    """The newest observations, from which the predictor's batches are drawn."""
    clear_buffer_per_iters: Count | None = None
    """The number of rollouts after which that buffer is cleared."""
    obs_norm: bool = True
    """Standardise observations, and then clamp them."""
    obs_norm_clamp_min: Number = -1.0
    """The lower clamp, in standard deviations. Nothing beyond a clamp looks new."""
    obs_norm_clamp_max: Number = 1.0
    """The upper clamp, in standard deviations. A clamp past 10 acts as 10."""
    extrinsic_reward_norm: bool = True
    """Divide the env's reward by `extrinsic_reward_norm_max`."""
    extrinsic_reward_norm_max: Positive = 1.0
    """The size of a large reward, in the env's units."""

    @model_validator(mode="after")
    def _has_room_between_clamps(self) -> Self:
        if self.obs_norm_clamp_min >= self.obs_norm_clamp_max:
            raise ValueError("obs_norm_clamp_min is not below obs_norm_clamp_max. Lower it")
        return self


class PolicyConfig(Section):
    """The section `policy`, with the keys that every algorithm has."""

    type: str | None = None
    """The algorithm: a name in POLICY_REGISTRY, or a class as `module:Name`."""
    import_names: ModuleNames = Field(default_factory=list)
    """Modules to import first, because they register the policy or its model."""
    cuda: bool = False
    """Train on the GPU if there is one."""
    discount_factor: Fraction = 0.99
    """The discount factor, gamma."""
    obs_norm: bool = False
    """Standardise observations with running statistics."""
    reward_norm: bool = False
    """Divide rewards by the running standard deviation of the discounted return."""
    model: dict[str, Any] = Field(default_factory=dict)
    """The network: its keyword arguments, and optionally its `type`."""
    learn: LearnConfig = LearnConfig()
    """How the networks are updated."""
    collect: CollectConfig = CollectConfig()
    """How data is collected."""
    eval: EvalConfig = EvalConfig()
    """How the policy is evaluated."""


class OffPolicyLearnConfig(LearnConfig):
    """The section `policy.learn` of an algorithm with a replay buffer."""

    update_per_collect: Count = 1
    """Updates after each rollout."""


class OffPolicyOtherConfig(Section):
    replay_buffer: ReplayConfig = ReplayConfig()
    """The replay buffer."""
    her: HerConfig | None = None
    """Replay with goals chosen in hindsight. Not for R2D2."""


class OffPolicyConfig(PolicyConfig):
    """The section `policy` of an algorithm with a replay buffer."""

    random_collect_size: Whole = 0
    """Env steps before the first update."""
    transition_with_policy_data: bool = False
    """The policy acts before the first update; if false, actions are random. `init_from` turns it on."""
    nstep: Count = 1
    """Steps of reward in each target, without off-policy correction. SAC adds entropy only at the last state."""
    priority: bool = False
    """Prioritised replay. The priority is the absolute TD error, averaged over the critics, or the loss of a
    distributional algorithm."""
    priority_IS_weight: bool = False
    """Correct the bias of prioritised replay with importance weights. Needs `priority`."""
    learn: OffPolicyLearnConfig = OffPolicyLearnConfig()
    other: OffPolicyOtherConfig = OffPolicyOtherConfig()
    """Replay and exploration."""


class LeagueConfig(Section):
    self_share: Fraction = 0.5
    """The share of games in which the learner holds every seat, and learns from them all."""
    opponents: Literal["latest", "uniform", "hardest"] = "uniform"
    """Which frozen copy of the learner an opponent is: the `latest`, any (`uniform`), or more often one that beats
    the learner (`hardest`)."""
    snapshot_freq: Count = 1000
    """Updates between two frozen opponents."""
    max_snapshots: Annotated[Count, Field(ge=2, le=1000)] = 20
    """Frozen opponents beyond which the pool is thinned, so that it spans the whole run evenly."""
    scripted: ModuleNames = Field(default_factory=list)
    """Further opponents: `random`, or import paths of functions from an observation to an action."""
    scripted_share: Fraction = 0.2
    """The share of opponents that are scripted, if there are any."""
    evaluate_against: str = "random"
    """The scripted player that evaluations are played against."""
    teams: list[list[str]] | None = None
    """The names of the seats that share a policy and a result. If left out, each seat is on its own."""
    elo_k: Positive = 8.0
    """The most Elo points by which one game moves a rating."""


class MiddlewareEntry(Section):
    use: str
    """A middleware, or a class or factory that gives one, as `module:name`. The working directory is searched too."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments, checked against the signature and its simple annotations."""
    name: str | None = None
    """The name by which later entries refer to this one; the part of `use` after the colon if left out."""
    after: str | None = None
    """The stage or earlier entry that it follows; `learner` by default. Entries at the same place keep their order."""
    before: str | None = None
    """The stage or earlier entry that it precedes, in place of `after`."""

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.after is not None and self.before is not None:
            raise ValueError("it has both `after` and `before`. Keep one")
        return self


class BaseRunConfig(Section):
    """What every kind of run has."""

    version: Literal[1, 2] = 2
    """The format of this config. 1 takes DI-engine's defaults for the keys that are left out."""
    exp_name: Annotated[str, AfterValidator(_check_folder_name)] = "default_experiment"
    """The run's folder. For a file or a name, `runs/<name>_seed<seed>` if left out."""
    seed: Annotated[Whole, Field(lt=2**63)] = 0
    """The seed of all random numbers in the run."""
    max_env_step: Count | None = None
    """Env steps after which the run ends. It finishes its iteration, so it may overshoot."""
    max_train_iter: Count | None = None
    """Updates after which the run ends. It may overshoot in the same way."""
    runtime: RuntimeConfig = RuntimeConfig()
    """How and where the run executes."""
    middleware: list[MiddlewareEntry] = Field(default_factory=list)
    """Your own middleware, which `ding-like train` puts into its pipeline."""


class RunConfig(BaseRunConfig):
    init_from: str | None = None
    """A run or a checkpoint to fine-tune. The new run starts with its networks and normalisers."""
    env: EnvConfig = EnvConfig()
    """The env. An offline run uses it only for evaluation."""
    policy: PolicyConfig = PolicyConfig()
    """The algorithm and its networks."""
    reward_model: RndConfig | None = None
    """A bonus for novelty."""
    league: LeagueConfig | None = None
    """Self-play. With this section, `env` names a game for several players."""
