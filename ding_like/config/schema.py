"""The config tree. Each policy extends `PolicyConfig` in its own file."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


Whole = Annotated[int, BeforeValidator(_refuse_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_refuse_bool), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_refuse_bool), Field(allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]


class Section(BaseModel):
    """A part of the config. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=(), defer_build=True)


class Schedule(Section):
    """A value that moves from `start` to `end` as env steps go by."""

    type: Literal["linear", "exp"] = "linear"
    """`linear` reaches `end` after `decay` env steps; `exp` has `decay` as its time constant."""
    start: NonNegative
    end: NonNegative
    decay: Count | None = None
    """In env steps; the run's `max_env_step` if left out."""

    def at(self, env_step: int, max_env_step: int | None = None) -> float:
        span = self.decay or max_env_step
        if span is None:
            raise ValueError("A schedule needs its own `decay`, or `max_env_step` in the config.")
        left = math.exp(-env_step / span) if self.type == "exp" else max(0.0, 1 - env_step / span)
        return self.end + (self.start - self.end) * left


class ManagerConfig(Section):
    type: Literal["base", "subprocess"] = "base"
    """Step the envs in this process, or each in a worker process."""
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
    import_names: list[str] = Field(default_factory=list)
    """Modules to import first, because they register the env."""
    collector_env_num: Count = 1
    evaluator_env_num: Count = 1
    n_evaluator_episode: Whole = 4
    """Episodes in each evaluation; 0 turns evaluation off."""
    max_eval_episode_steps: Count = 10_000
    """Steps after which evaluation cuts an episode of an env that declares no time limit."""
    stop_value: Annotated[float, BeforeValidator(_refuse_bool)] = 1e10
    """The mean evaluation return at which the run stops."""
    manager: ManagerConfig = ManagerConfig()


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

    type: Literal["linear", "exp"] = "exp"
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


class PolicyConfig(Section):
    type: str | None = None
    """A name in POLICY_REGISTRY, or an import path."""
    import_names: list[str] = Field(default_factory=list)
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


class OffPolicyConfig(PolicyConfig):
    random_collect_size: Whole = 0
    """Env steps with uniformly random actions before the first update."""
    nstep: Count = 1
    """Steps of reward in each target."""
    priority: bool = False
    """Replay transitions in proportion to their TD error."""
    priority_IS_weight: bool = False
    """Weight the loss to undo the bias of prioritised replay."""
    learn: OffPolicyLearnConfig = OffPolicyLearnConfig()
    other: OffPolicyOtherConfig = OffPolicyOtherConfig()


class RuntimeConfig(Section):
    executor: Literal["auto", "eager", "compiled"] = "auto"
    threads: Count = 1
    """Threads that torch uses."""
    resume: bool = False
    """Continue from the snapshot in `exp_name`."""
    snapshot_seconds: NonNegative = 300.0
    """Seconds between snapshots; 0 takes one after every iteration."""
    progress: bool = True
    """Show progress on standard output."""


class MiddlewareEntry(Section):
    use: str
    """The import path of a middleware, or of a class or factory that gives one."""
    args: dict[str, Any] = Field(default_factory=dict)
    name: str | None = None
    """What later entries call this one; the last part of `use` if left out."""
    after: str | None = None
    before: str | None = None


class RunConfig(Section):
    version: Literal[1] = 1
    """The format of this config."""
    exp_name: Annotated[str, Field(min_length=1)] = "default_experiment"
    """The run's folder."""
    seed: Annotated[Whole, Field(lt=2**63)] = 0
    max_env_step: Count | None = None
    max_train_iter: Count | None = None
    env: EnvConfig = EnvConfig()
    policy: PolicyConfig = PolicyConfig()
    runtime: RuntimeConfig = RuntimeConfig()
    middleware: list[MiddlewareEntry] = Field(default_factory=list)
