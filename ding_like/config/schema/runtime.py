"""The section `runtime`: how and where a run executes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ding_like.config.schema.fields import Count, ModuleNames, NonNegative, Section, Whole


class Resources(Section):
    cpus: NonNegative = 1.0
    """The cores that Ray reserves for each process of this role."""
    gpus: NonNegative | None = None
    """The GPUs, or a share of one. If left out, none, but one for a learner that can use it."""


class RoleResources(Section):
    learner: Resources = Resources()
    """What each learner asks of Ray."""
    collector: Resources = Resources()
    """What each collector asks of Ray."""
    evaluator: Resources = Resources()
    """What the evaluator asks of Ray."""


class Placement(Section):
    """Which processes a run has, and where."""

    collectors: Annotated[Whole, Field(le=10_000)] = 0
    """Ray actors that collect, each with `env.collector_env_num` envs; 0 collects in the learner's process."""
    learners: Annotated[Count, Field(le=1000)] = 1
    """Ray actors that share each batch and average their gradients."""
    address: str | None = None
    """The Ray cluster to join, as host:port or `auto`; a private one on this machine if left out."""
    resources: RoleResources = RoleResources()
    """What each role asks of Ray."""
    ship: ModuleNames = Field(default_factory=list)
    """Glob patterns of files that a cluster needs from the working folder, besides code and configs."""
    start_timeout: Annotated[NonNegative, Field(gt=0)] = 300.0
    """Seconds that a process may wait for room on the cluster, before the run ends with an error."""

    @model_validator(mode="after")
    def _has_work_for_a_cluster(self) -> Self:
        if self.address is not None and not self.collectors and self.learners == 1:
            raise ValueError("it has an address, but only one process. Set runtime.collectors or runtime.learners")
        return self


class RuntimeConfig(Placement):
    executor: Literal["auto", "eager", "compiled", "cuda_graph"] = "auto"
    """`compiled` compiles acting and updates to C, `cuda_graph` captures them on a GPU, and `eager` is plain PyTorch.
    `auto` chooses from the config and the machine."""
    threads: Count | None = None
    """The number of torch's threads. If left out, one for each 6 million multiplications in a forward pass, up to 8.
    Set 1 when several runs share the cores."""
    profile: bool = False
    """Print where the time went, at the end of the run."""
    resume: bool = False
    """Continue from the snapshot in `exp_name`."""
    snapshot_seconds: NonNegative = 300.0
    """Seconds between snapshots; 0 takes one after every iteration."""
    progress: bool = True
    """Show progress on standard output."""
    policy_lag: Annotated[Whole, Field(le=100)] | None = None
    """How many rollouts a collector may work ahead of the learner. If left out, 1, or 0 for an on-policy algorithm."""
    free_running: bool = False
    """Learn from whichever collector is ready first. This needs replay, and a seed then no longer repeats the run."""
