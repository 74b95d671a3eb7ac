"""An agent's run: its config, its folder and its policy, from one call of `learn` to the next."""

import contextlib
import logging
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self, cast

import torch
from torch import nn

from ding_like import recipes
from ding_like.api.saving import best_checkpoint, copy_run
from ding_like.api.schedules import fix_lengths, warn_of_spent_rates
from ding_like.api.settings import Settings, with_envs
from ding_like.config.choices import is_same
from ding_like.config.files.saving import save_config, to_plain
from ding_like.config.kinds import kind_of
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.run_folder.folder import BEST_IN_SAVE, CONFIG, claim_folder, start_if_never_begun
from ding_like.config.tree import CompleteConfig, copy_tree
from ding_like.framework import Task
from ding_like.framework.experiment import Experiment
from ding_like.framework.settings.warm_start import adopt_warm_start
from ding_like.framework.snapshot import snapshot_files
from ding_like.framework.state.finite import is_finite, require_finite
from ding_like.framework.state.in_memory import Edits, InMemory
from ding_like.paths import anchored
from ding_like.policy import Policy
from ding_like.policy.checkpoint import acting_state, read_checkpoint, save_checkpoint
from ding_like.policy.views import View
from ding_like.recipes import Entry, Pipeline, UserParts
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError
from ding_like.utils.streams import isolated_randomness

Counter = Literal["env_step", "train_iter"]
COUNTERS: tuple[Counter, ...] = ("env_step", "train_iter")

_ONE_AT_A_TIME = threading.RLock()
"""A run seeds the process and has the one open folder, so agents on several threads take turns."""


class Training:
    """The first `learn` starts a run, and each later one resumes it with a larger budget of `counter`."""

    def __init__(self, settings: Settings, model: nn.Module | None, counter: Counter) -> None:
        self.settings, self.model, self.counter, self.budget = settings, model, counter, f"max_{counter}"
        self.folder: Path | None = None
        self.stop_reason: str | None = None
        self.has_learned = False
        self.ended_in_order = False
        """Whether the latest `learn` that began to train got as far as its last snapshot."""
        self._cfg: CompleteConfig | None = None
        self._policy: Policy | None = None
        self._as_left = Edits()
        """The weights when they were last in our hands, from which the user's edits show."""
        self._counts = dict.fromkeys(COUNTERS, 0)
        self._snapshots: list[Path] = []
        """Those that the latest `learn` left."""
        self._running: tuple[Task, InMemory] | None = None

    @classmethod
    def new(cls, settings: Settings, model: nn.Module | None) -> Self:
        """Wrong settings are refused here, and not by `learn`."""
        cfg = settings.complete()
        training = cls(settings, model, "train_iter" if kind_of(cfg).budget == "max_train_iter" else "env_step")
        if training.counter == "env_step" and settings.envs.source is None and not names_an_env(cfg.env):
            raise ConfigError("The agent has no env. Give it a Gymnasium id, an env, or a function that builds one.")
        training._cfg = cfg
        return training

    @property
    def cfg(self) -> CompleteConfig:
        if self._cfg is None:
            self._cfg = self.settings.complete()
        return self._cfg

    @property
    def stored_config(self) -> dict[str, Any]:
        """The settings, for uses that must not build an env."""
        return copy_tree(self.cfg)

    @property
    def seed(self) -> int:
        return self.stored_config.get("seed", 0)

    @property
    def is_self_play(self) -> bool:
        return bool(self.stored_config.get("league"))

    def env_section(self, envs: GivenEnvs) -> dict[str, Any]:
        """Return the section from which an evaluation in `envs` starts."""
        section = self.stored_config["env"]
        return section if envs is self.settings.envs else with_envs(section, envs)

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def policy(self) -> Policy:
        if self._running is not None and isinstance(policy := self._running[1].policy, Policy):
            return policy
        return self._policy or self.hold(self._first_policy())

    @property
    def counts(self) -> dict[Counter, int]:
        if self._running is None:
            return self._counts
        return {name: int(vars(self._running[0].ctx).get(name, 0)) for name in COUNTERS}

    @property
    def edits(self) -> Edits:
        return Edits() if self._policy is None else Edits.everything_in(self._policy).since(self._as_left)

    @property
    def logs(self) -> Path | None:
        """The folder that has the logs so far."""
        return anchored(self.cfg.exp_name) if self.is_running else self.folder

    @property
    def is_as_in_snapshot(self) -> bool:
        """Whether the newest snapshot in `logs` holds the present policy."""
        return self.ended_in_order and not self.edits and not self._was_continued

    @property
    def _was_continued(self) -> bool:
        """Whether a command, or a copy of the agent, has since trained in its folder."""
        return self.folder is not None and not {*snapshot_files(self.folder)} <= {*self._snapshots}

    def flushed_logs(self) -> Path | None:
        if self.is_running and Experiment.current is not None:
            Experiment.current.metrics.flush()
        return self.logs

    def write(self, folder: Path, with_snapshot: bool = False) -> None:
        """Fill an empty folder, so that it is a run's from which the commands take the present policy."""
        require_finite(self.policy, type(self.policy).__name__)
        if (logs := self.flushed_logs()) is not None and (logs / CONFIG).is_file():
            keeps_snapshot = with_snapshot and self.is_as_in_snapshot
            if with_snapshot and not keeps_snapshot and self.has_learned and not self.is_running:
                logging.getLogger("ding_like").warning(
                    "Saved the policy, but neither optimisers nor replay buffer. Those are saved only if the latest "
                    "learn() ended without an error, and you have not changed or frozen weights since."
                )
            copy_run(logs, folder, ["ckpt"] if keeps_snapshot else ["ckpt", "snapshot"])
            if with_snapshot and (best := best_checkpoint(logs)):
                (folder / BEST_IN_SAVE).parent.mkdir()
                shutil.copyfile(best, folder / BEST_IN_SAVE)
        elif self.stored_config:
            save_config(self.stored_config, folder / CONFIG)
        self._write_checkpoint(folder / "ckpt" / "final.pth.tar")

    def _write_checkpoint(self, path: Path) -> None:
        sections = {name: to_plain(self.cfg[name]) for name in ("env", "league") if self.cfg.get(name)}
        save_checkpoint(path, self.policy, acting_state(self.policy), **sections, **self.counts)

    def hold(self, policy: Policy) -> Policy:
        self._policy, self._as_left = policy, Edits.everything_in(policy)
        return policy

    def _first_policy(self) -> Policy:
        with self.unopened(()) as pipeline:
            policy = cast(Policy, pipeline.policy)
        if self.cfg.get("init_from"):
            from ding_like.framework.settings.warm_weights import load_warm_start

            load_warm_start(self.cfg, policy)
        return policy

    @contextlib.contextmanager
    def unopened(self, middleware: Sequence[Entry]) -> Iterator[Pipeline]:
        """Build the pipeline without running it."""
        with _alone("build its pipeline"):
            adopt_warm_start(self.cfg)
            parts = UserParts(self.model, self.settings.envs.source, middleware)
            with recipes.recipe_for(self.cfg)(self.cfg).unopened(parts, Task()) as pipeline:
                yield pipeline

    def middleware_used(self) -> list[str]:
        """Return the names of the middleware that an earlier agent of this run added with `use`."""
        return []

    def learn(self, steps: int | None, middleware: Sequence[Entry], names: Sequence[str]) -> None:
        with _alone("learn"):
            if self._was_continued:
                raise CheckpointError(
                    f"A command or another agent has continued the run in {self.folder}. To continue that run, load "
                    "its folder. To continue from this agent's weights, save the agent and load it again."
                )
            before = self._cfg and self._cfg[self.budget]
            if self.folder is not None and snapshot_files(self.folder):
                cfg = self._resuming(self.cfg, self.folder, steps)
            else:
                cfg = self._first_config(steps)
            memory = InMemory(edits=self.edits, names=names)
            if not self._is_on_ray(cfg):  # Ray's processes work on copies.
                memory.policy = self._policy if self._can_train_on(cfg) else None
                memory.middleware = [each.middleware for each in middleware] if self.has_learned else None
            parts = UserParts(self.model, self.settings.envs.source, middleware, in_memory=memory)
            self._cfg, self._running = cfg, (task := Task(), memory)
            try:
                memory.policy, self.ended_in_order = cast(Policy, recipes.train(cfg, parts, task)), True
            except BaseException:
                if self.has_learned and not any(self.counts.values()) and not self._is_on_ray(cfg):
                    cfg[self.budget] = before  # It was refused before the snapshot was restored, so nothing has moved.
                else:
                    self.ended_in_order = task.has_concluded
                raise
            finally:
                self._note_end(task, memory)

    def _can_train_on(self, cfg: CompleteConfig) -> bool:
        """Whether the policy that is held has these settings. Some keywords are shares of the first budget."""
        return is_same(copy_tree(cfg.policy), copy_tree(self.cfg.policy))

    def _resuming(self, cfg: CompleteConfig, folder: Path, steps: int | None) -> CompleteConfig:
        done = self._counts[self.counter]
        if steps is None and cfg[self.budget] is not None and done >= cfg[self.budget]:
            raise ConfigError(f"The run has reached its {self.budget}. Say how much more to learn: learn(10_000).")
        fix_lengths(cfg, cfg[self.budget])  # For a run that no agent began.
        warn_of_spent_rates(cfg, done)
        if steps is not None:
            cfg[self.budget] = done + steps
        if anchored(cfg.exp_name) != folder:
            cfg.exp_name = str(folder)
        cfg.runtime.resume = True
        return cfg

    def _first_config(self, steps: int | None) -> CompleteConfig:
        if self.has_learned:
            raise ConfigError(
                f"The run's snapshots in {self.folder} are gone. To keep training, save the agent and load it again."
            )
        cfg = self.settings.complete({} if steps is None else {self.budget: steps})
        fix_lengths(cfg, cfg[self.budget])
        start_if_never_begun(cfg)
        if not cfg.runtime.resume:
            cfg.exp_name = claim_folder(cfg.exp_name, renew=True)
        return cfg

    def _note_end(self, task: Task, memory: InMemory) -> None:
        counts, self._running, self.folder = self.counts, None, anchored(self.cfg.exp_name)
        last_good, self._snapshots = self.folder / "ckpt" / "final.pth.tar", snapshot_files(self.folder)
        if not self._snapshots:  # A mistake in the first iteration has undone the start.
            if self._policy is not None and not self.has_learned:
                memory.edits.apply(self.hold(self._first_policy()))
            return
        if any(counts.values()) and isinstance(policy := memory.policy, Policy):
            if not is_finite(policy) and last_good.is_file():
                View(policy).load_state_dict(read_checkpoint(last_good))
        elif self._is_on_ray(self.cfg) and last_good.is_file():  # It stopped early, so no policy came back.
            content, policy = read_checkpoint(last_good), self.policy
            View(policy).load_state_dict(content)
            counts = {name: content[name] for name in COUNTERS}
        else:
            return
        self._counts, self.stop_reason, self.has_learned = counts, task.ctx.stop_reason, True
        self.hold(policy)

    @staticmethod
    def _is_on_ray(cfg: CompleteConfig) -> bool:
        return bool(cfg.runtime.collectors or cfg.runtime.learners > 1)


@contextlib.contextmanager
def _alone(action: str) -> Iterator[None]:
    """Wait for other threads' runs, and leave the caller's random numbers and torch's threads as they were."""
    with _ONE_AT_A_TIME, isolated_randomness(), contextlib.ExitStack() as undo:
        if Task.in_progress:
            raise PipelineError(f"An agent cannot {action} while training is under way. Do it outside learn().")
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        yield
