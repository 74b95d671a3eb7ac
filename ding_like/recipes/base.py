"""`Recipe`: how one kind of run is built, shown and scored."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

import gymnasium
from torch import nn

from ding_like.config.checks.sizes import naming_the_size, require_room_to_train
from ding_like.config.kinds import kind_of
from ding_like.config.tree import CompleteConfig, ConfigTree
from ding_like.envs import VecEnv, create_env_manager
from ding_like.framework import Context, OnlineRLContext, Task, task
from ding_like.framework import middleware as mw
from ding_like.framework.middleware.arguments import configure_again
from ding_like.framework.order import check_order
from ding_like.framework.state.in_memory import InMemory
from ding_like.policy import Policy
from ding_like.recipes.entries import add_entries
from ding_like.recipes.pipeline import Entry, Pipeline, Stage
from ding_like.recipes.placeholders import unopened_run
from ding_like.utils.registry import POLICY_REGISTRY, import_object
from ding_like.utils.streams import derive_seed, isolated_randomness, set_pkg_seed

Feature = Literal["ray", "export", "check", "video"]


class EnvSource(Protocol):
    """Envs that a caller holds, in place of those that a config names."""

    def manager(self, section: ConfigTree, role: str) -> VecEnv:
        """Return the envs of the role "collector" or "evaluator". `section` is the config's `env`."""

    def single(self, section: ConfigTree) -> gymnasium.Env:
        """Return one more env in this process, such as for HER's `compute_reward`."""


@dataclass(frozen=True)
class UserParts:
    """Python objects to use along with a config. To resume such a run, give them again."""

    model: nn.Module | None = None
    """A network to use in place of the config's."""
    envs: EnvSource | None = None
    """Envs to use in place of the config's."""
    middleware: Sequence[Entry] = ()
    """Placed after the entries of the config's own list."""
    dynamic_seed: bool = True
    """If false, each collector env starts all of its episodes alike."""
    in_memory: InMemory | None = None
    """What an agent still has from its last call. It does not make the pipeline another than the config's."""

    def __bool__(self) -> bool:
        return self.model is not None or self.envs is not None or bool(self.middleware) or not self.dynamic_seed


class Report(NamedTuple):
    """What `ding-like eval` prints: `figures` with `--json`, and otherwise `text`."""

    figures: Mapping[str, object]
    text: str


class Recipe(ABC):
    """Builds the pipeline for one kind of run, such as online, offline or self-play.

    A subclass must define `build`. The other methods suit a `Policy` that acts in envs. A `RunKind` in `config/kinds/`
    names the subclass, and says which configs it handles.
    """

    title: ClassVar[str] = "This kind of run"
    """Begins a sentence about the kind, as in "Self-play runs in one process"."""
    supports: ClassVar[frozenset[Feature]] = frozenset({"export", "check", "video"})
    deploying: ClassVar[str] = "Act with ding_like.load_policy."
    """What to do in place of `export`, if that is not supported."""
    is_large: ClassVar[bool] = False
    """Whether one run fills the machine, so that seeds and trials take turns."""

    def __init__(self, cfg: CompleteConfig) -> None:
        self.cfg = cfg

    def prepare(self) -> None:
        """Check sizes and read data. This comes before the run's folder is made."""
        require_room_to_train(self.cfg)

    def context(self) -> Context:
        """Return the first iteration's context."""
        return OnlineRLContext()

    @abstractmethod
    def build(self, given: UserParts, cleanup: ExitStack) -> Pipeline:
        """Return the built-in stages. The seed is already set. Register anything that needs closing with `cleanup`."""

    def assemble(self, given: UserParts, cleanup: ExitStack) -> Pipeline:
        """Return the built-in stages with the user's middleware among them."""
        pipeline = self.build(given, cleanup)
        add_entries(pipeline, self.cfg, given.middleware)
        return pipeline

    def explaining_errors(self) -> AbstractContextManager[None]:
        """Return a block around building and running, which may reword their errors."""
        return naming_the_size(self.cfg)

    def describe(self) -> list[str]:
        """Return the lines of `ding-like show`. Envs, networks and middleware are built; nothing runs or is written."""
        with self.unopened(UserParts(), task) as pipeline:
            check_order(pipeline.middleware(), task.ctx)
            return pipeline.table()

    @contextmanager
    def unopened(self, given: UserParts, task: Task) -> Iterator[Pipeline]:
        """Build the pipeline as a run would, with the same first weights, but make no folder."""
        with isolated_randomness(self.cfg.seed):
            self.prepare()
            set_pkg_seed(self.cfg.seed)
            with task.start(ctx=self.context()), unopened_run(self.cfg), ExitStack() as cleanup:
                yield self.assemble(given, cleanup)

    @classmethod
    def score(cls, path: Path, episodes: int | None, seed: int, overrides: Sequence[str]) -> Report:
        """Evaluate a finished run, or a checkpoint, on episodes that it has never seen."""
        from ding_like.recipes.trained import players  # Training needs none of it.

        return Report(*players.score(path, episodes, seed, overrides))

    @staticmethod
    def create_envs(section: ConfigTree, role: str) -> VecEnv:
        """Return the manager that an env section names."""
        return create_env_manager(section, role)

    # For use in `build`.

    @property
    def policy_class(self) -> type[Policy]:
        """The class that `policy.type` names."""
        return POLICY_REGISTRY.resolve(self.cfg.policy.type)

    def build_policy(self, given: UserParts) -> Policy:
        """Return the config's policy, with the user's network if one was given."""
        kind, settings = self.policy_class, self.cfg.policy
        # Also if the caller holds one, as what the run draws next follows the first weights.
        policy = kind(settings) if given.model is None else kind(settings, given.model)
        if (in_memory := given.in_memory) is not None:
            if isinstance(in_memory.policy, Policy):
                policy = in_memory.policy
            in_memory.policy = policy
            configure_again(policy, self.cfg)
        return policy

    def open_envs(self, role: str, given: UserParts, cleanup: ExitStack) -> VecEnv:
        """Return the env manager for the role `"collector"` or `"evaluator"`. `cleanup` closes it."""
        create = self.create_envs if given.envs is None else given.envs.manager
        # The task closes only the envs of middleware that it was given, and a later one may yet be refused.
        envs = create(self.cfg.env, role)
        cleanup.callback(envs.release)
        if role == "collector" and not given.dynamic_seed:
            envs.seed(derive_seed(self.cfg.seed, role, "envs"), dynamic_seed=False)
        return envs

    def last_stages(self, policy: Policy) -> list[Stage]:
        """Return the stages that stop, save and log a run that counts env steps."""
        cfg = self.cfg
        return [
            Stage("termination", mw.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
            Stage("saver", mw.CkptSaver(policy, cfg.exp_name)),
            Stage("logger", mw.online_logger()),
            Stage("result", mw.final_ctx_saver(cfg.exp_name)),
        ]


def recipe_for(cfg: Mapping[str, object]) -> type[Recipe]:
    """Return the recipe of a config, which may be a stored one. A checkpoint's empty config gives the online one."""
    return import_object(kind_of(cfg).recipe)
