"""The config tree. Each policy extends `PolicyConfig` in its own file."""

import math
import os
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ding_like.config.fields import (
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
from ding_like.config.runtime import RuntimeConfig

FORMAT_VERSION = 1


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
    """A value that moves from `start` to `end` as env steps go by, or in an offline run updates."""

    type: Literal["linear", "cosine", "exp"] = "linear"
    """`linear` and `cosine` reach `end` after `decay` env steps; `exp` has `decay` as its time constant."""
    start: NonNegative
    end: NonNegative
    decay: Count | None = None
    """In env steps; the run's `max_env_step` if left out."""

    def at(self, env_step: int, max_env_step: int | None = None) -> float:
        span = self.decay or max_env_step
        if span is None:
            raise ValueError("A schedule needs its own `decay`, or `max_env_step` in the config.")
        left = math.exp(-env_step / span) if self.type == "exp" else max(0.0, 1 - env_step / span)
        if self.type == "cosine":
            left = 0.5 - 0.5 * math.cos(math.pi * left)
        return self.end + (self.start - self.end) * left


class ManagerConfig(Section):
    type: Literal["base", "subprocess", "vector", "envpool"] = "base"
    """Step the envs in this process, in worker processes, through gymnasium.make_vec, or in EnvPool."""
    workers: Count | None = None
    """The processes that share the envs under `subprocess`; the usable cores if left out. At most one for each env."""
    step_timeout: Positive | None = 300.0
    """Seconds after which a step counts as hung; null waits for ever."""
    reset_timeout: Positive | None = 300.0
    """The same, for building or resetting an env."""
    context: Literal["fork", "spawn", "forkserver"] | None = None
    """How workers start; fork on Linux and spawn elsewhere if left out."""


class EnvConfig(Section):
    env_id: str | None = None
    """A Gymnasium id, or the import path of a class or factory, as module:name."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the env."""
    type: str | None = None
    """A name in ENV_REGISTRY. That class is built from this section, which may then hold its own keys."""
    import_names: ModuleNames = Field(default_factory=list)
    """Modules to import first, because they register the env."""
    collector_env_num: Count = 1
    evaluator_env_num: Count = 1
    n_evaluator_episode: Whole = 4
    """Episodes in each evaluation; 0 turns evaluation off."""
    max_eval_episode_steps: Count = 10_000
    """Steps after which evaluation cuts an episode of an env that declares no time limit."""
    stop_value: Annotated[float, BeforeValidator(refuse_bool), AfterValidator(_refuse_nan)] = 1e10
    """The mean evaluation return at which the run stops."""
    manager: ManagerConfig = ManagerConfig()


class WrapperConfig(Section):
    """What `DingEnvWrapper` reads from the env section. Each appears in a compiled config only if it was given."""

    act_scale: bool = False
    rew_clip: bool = False
    mask_in_info: bool = False
    env_wrapper: Any = "default"


class LearnConfig(Section):
    batch_size: Count = 64
    ignore_done: bool = False
    """Bootstrap after terminal steps too. Time limits always bootstrap."""


class CollectConfig(Section):
    n_sample: Count = 8
    """Transitions in each collection, rounded up to a whole number of steps of all envs."""
    n_episode: Count | None = None
    """Episodes in each collection. If set, whole episodes are collected and `n_sample` is not used."""


class EvaluatorConfig(Section):
    eval_freq: Count = 1000
    """Updates between evaluations."""


class EvalConfig(Section):
    evaluator: EvaluatorConfig = EvaluatorConfig()


class EpsConfig(Schedule):
    """The share of random actions."""

    type: Literal["linear", "cosine", "exp"] = "exp"
    start: Fraction = 0.95
    end: Fraction = 0.1
    decay: Count | None = 10_000


class ReplayConfig(Section):
    replay_buffer_size: Count = 10_000
    """In transitions."""
    alpha: NonNegative = 0.6
    """The exponent of priorities."""
    beta: Fraction = 0.4
    """The first exponent of importance weights."""
    anneal_step: Whole = 100_000
    """Updates over which `beta` rises to 1; 0 keeps it fixed."""


class HerConfig(Section):
    her_strategy: Literal["final", "future", "episode"] = "future"
    """The step whose outcome becomes the goal: the episode's last, any from the row's own on, or any at all."""
    her_replay_k: Count = 1
    """Relabelled rows for each that keeps its goal."""
    episode_size: Count | None = None
    sample_per_episode: Count | None = None
    """If both are set, their product is the size of a batch, in place of `learn.batch_size`."""
    success_terminates: bool | None = None
    """Whether reaching a goal ends the episode. If left out, what the env's `compute_terminated` says, or else true."""


class RndConfig(Section):
    type: Literal["rnd"] = "rnd"
    obs_shape: Count | list[Count] | dict[str, Any] | None = None
    """The policy's, if left out."""
    intrinsic_reward_type: Literal["add", "new", "assign"] = "add"
    """Add the weighted bonus to the reward, put the bonus in a column `intrinsic_reward`, or make it the reward."""
    intrinsic_reward_weight: NonNegative | Schedule = 0.01
    learning_rate: Positive = 1e-3
    batch_size: Count = 64
    hidden_size_list: Annotated[list[Count], Field(min_length=1)] = [64, 64, 128]  # noqa: RUF012
    """The layers of both networks, of which the last is the output."""
    update_per_collect: Count = 100
    buffer_size: Count = 10_000
    """The newest observations, from which the predictor's batches are drawn."""
    clear_buffer_per_iters: Count | None = None
    """Collections after which those are forgotten."""
    obs_norm: bool = True
    obs_norm_clamp_min: Number = -1.0
    obs_norm_clamp_max: Number = 1.0
    extrinsic_reward_norm: bool = True
    """Divide the env's reward by `extrinsic_reward_norm_max`."""
    extrinsic_reward_norm_max: Positive = 1.0

    @model_validator(mode="after")
    def _has_room_between_clamps(self) -> Self:
        if self.obs_norm_clamp_min >= self.obs_norm_clamp_max:
            raise ValueError("obs_norm_clamp_min is not below obs_norm_clamp_max. Lower it")
        return self


class PolicyConfig(Section):
    type: str | None = None
    """A name in POLICY_REGISTRY, or an import path."""
    import_names: ModuleNames = Field(default_factory=list)
    """Modules to import first, because they register the policy or its model."""
    cuda: bool = False
    """Train on the GPU if there is one."""
    discount_factor: Fraction = 0.99
    obs_norm: bool = False
    """Standardise observations with running statistics."""
    reward_norm: bool = False
    """Divide rewards by the running deviation of the discounted return."""
    model: dict[str, Any] = Field(default_factory=dict)
    """The model's keyword arguments, and optionally `type`: a name in MODEL_REGISTRY, or an import path."""
    learn: LearnConfig = LearnConfig()
    collect: CollectConfig = CollectConfig()
    eval: EvalConfig = EvalConfig()


class OffPolicyLearnConfig(LearnConfig):
    update_per_collect: Count = 1


class OffPolicyOtherConfig(Section):
    replay_buffer: ReplayConfig = ReplayConfig()
    her: HerConfig | None = None
    """Replay with goals chosen in hindsight."""


class OffPolicyConfig(PolicyConfig):
    random_collect_size: Whole = 0
    """Env steps with uniformly random actions before the first update."""
    transition_with_policy_data: bool = False
    """Take those first steps with the untrained policy instead."""
    nstep: Count = 1
    """Steps of reward in each target."""
    priority: bool = False
    """Replay transitions in proportion to their TD error."""
    priority_IS_weight: bool = False
    """Weight the loss to undo the bias of prioritised replay."""
    learn: OffPolicyLearnConfig = OffPolicyLearnConfig()
    other: OffPolicyOtherConfig = OffPolicyOtherConfig()


class LeagueConfig(Section):
    self_share: Fraction = 0.5
    """The share of games in which the learner holds every seat, and learns from them all."""
    opponents: Literal["latest", "uniform", "hardest"] = "uniform"
    """Which snapshot an opponent is: the newest, any, or more often one that beats the learner."""
    snapshot_freq: Count = 1000
    """Updates between snapshots."""
    max_snapshots: Annotated[Count, Field(ge=2, le=1000)] = 20
    """Beyond this, the pool is thinned so that it spans the whole run evenly."""
    scripted: ModuleNames = Field(default_factory=list)
    """Further opponents: `random`, or import paths of functions from an observation to an action."""
    scripted_share: Fraction = 0.2
    """The share of opponents that are scripted, if there are any."""
    evaluate_against: str = "random"
    """The scripted player that evaluations are played against."""
    teams: list[list[str]] | None = None
    """The names of the seats that share a policy and a result. If left out, each seat is on its own."""
    elo_k: Positive = 8.0
    """The most that one game moves a rating."""


class MiddlewareEntry(Section):
    use: str
    """The import path of a middleware, or of a class or factory that gives one."""
    args: dict[str, Any] = Field(default_factory=dict)
    name: str | None = None
    """What later entries call this one; the last part of `use` if left out."""
    after: str | None = None
    before: str | None = None

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.after is not None and self.before is not None:
            raise ValueError("it has both `after` and `before`. Keep one")
        return self


class BaseRunConfig(Section):
    """What every kind of run has."""

    version: Literal[1] = 1
    """The format of this config."""
    exp_name: Annotated[str, AfterValidator(_check_folder_name)] = "default_experiment"
    """The run's folder."""
    seed: Annotated[Whole, Field(lt=2**63)] = 0
    max_env_step: Count | None = None
    max_train_iter: Count | None = None
    runtime: RuntimeConfig = RuntimeConfig()
    middleware: list[MiddlewareEntry] = Field(default_factory=list)


class RunConfig(BaseRunConfig):
    init_from: str | None = None
    """A run or a checkpoint whose networks and scalers a new run starts with. Its model replaces `policy.model`."""
    env: EnvConfig = EnvConfig()
    policy: PolicyConfig = PolicyConfig()
    reward_model: RndConfig | None = None
    """A bonus for novelty."""
    league: LeagueConfig | None = None
    """Self-play. With this section, `env` names a game for several players."""
