"""A sweep: each trial is an ordinary run in a child process, which is followed through its log."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import click

from ding_like.config import load_config
from ding_like.config.files.data import with_arrays
from ding_like.config.files.overrides import override_key
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import config_text
from ding_like.config.files.sources import open_source
from ding_like.config.own_keys import without_own_keys
from ding_like.config.run_folder.folder import holds_run, save_own_config, set_aside, shell_word
from ding_like.config.schema.best import Objective
from ding_like.config.tree import CompleteConfig
from ding_like.paths import anchored, from_here
from ding_like.tools.experiments import jobs
from ding_like.tools.experiments.curves import Curve, CurveReader, Measure, explain_absence, logged_as
from ding_like.tools.experiments.folders import BASE, BEST, PLAN, STUDY, version_to_keep
from ding_like.tools.experiments.goals import judge, objective_of
from ding_like.tools.experiments.records import Settings, result_of, settings_of
from ding_like.tools.experiments.seeds import default_name, is_script
from ding_like.tools.experiments.space import fit_space, overrides_of, read_space, suggest
from ding_like.tools.experiments.study import RUNGS, Study, excess_of, library, open_study
from ding_like.utils.errors import CheckpointError, ConfigError, TrainingError

if TYPE_CHECKING:
    from optuna import Trial

_MOST_FAILURES_IN_A_ROW = 5


class Goal(NamedTuple):
    objective: Objective
    score: str
    metrics: dict[str, str]
    """For each measure of the objective, its name in the logs."""

    @classmethod
    def of(cls, objective: Objective, score: str, cfg: CompleteConfig) -> Self:
        """No trial has logged anything yet, so the config must tell what a name stands for."""
        own = without_own_keys(cfg.env).get("info_keys") or {}
        metrics = {name: f"eval.{name}_mean" if name in own else logged_as(name)[0] for name in objective.names}
        return cls(objective, score, metrics)

    @property
    def options(self) -> Settings:
        objective = self.objective
        given = {"--metric": self.metrics[objective.measure], "--score": self.score, "--minimize": objective.minimize}
        return given | ({"--subject-to": objective.conditions} if objective.bounds else {})


@dataclass
class _Trial:
    handle: "Trial"
    folder: Path
    point: dict[str, Any]
    reader: CurveReader
    budget: int | None
    rung: int = 0
    is_pruned: bool = False


def sweep(
    config: str,
    space_file: Path,
    overrides: Sequence[str],
    trials: int,
    at_once: int | None,
    prune: bool,
    score: str,
    metric: str | None,
    minimize: bool,
    subject_to: Sequence[str],
) -> None:
    library()
    space = read_space(space_file)
    if both := [key for key in map(override_key, overrides) if key in space]:
        raise ConfigError(f"{both[0]} is both in {space_file} and on the command line. Keep one.")
    given = open_source(config)
    is_file = given.choices is None  # A shipped config goes by its name, or its values would count as the user's own.
    source = str(anchored(config)) if is_file else config
    cfg = load_config(source, overrides)
    folder = Path(from_here(f"runs/{name}_sweep" if (name := default_name(config, cfg)) else cfg.exp_name))
    if kept := version_to_keep(folder, source, overrides):
        cfg = load_config(source, overrides := [*overrides, *kept])
    goal = Goal.of(objective_of([settings_of(cfg)], metric, minimize, subject_to), score, cfg)
    # Beside trials that gain by breaking a bound, one that keeps it would seem to lag.
    prune = prune and not goal.objective.bounds

    def settings_with(more: Sequence[str]) -> Settings:
        _require_a_score(trial := load_config(source, [*overrides, *more]), goal)
        return settings_of(trial)

    if not {"max_env_step", "max_train_iter", "policy.learn.train_epoch"} & space.keys():
        _require_a_score(cfg, goal)
    space = fit_space(space, settings_with, space_file)
    _require_free(folder)
    identity = settings_of(cfg) | {"seed": cfg.seed} | goal.options
    identity |= {f"space for {key}": list(each) for key, each in space.items()}
    is_copied = is_file and not is_script(config)  # Later edits of the file must not reach the later trials.

    def search_in(folder: Path, guard: jobs.Guard) -> None:
        with open_study(folder, space, cfg.seed, goal.objective) as study:
            study.require_same(identity, folder)
            if is_copied:
                save_own_config(given.main, folder / BASE)
            search = _Search(study, folder, str(folder / BASE) if is_copied else source, overrides, cfg, goal, prune)
            search.run(trials, at_once, guard)
            search.summarise()
            has_best = study.best() is not None
        if not has_best and not any(map(holds_run, folder.glob("trial_*"))):  # The corrected command may use it.
            (folder / STUDY).unlink()
            if is_copied:
                (folder / BASE).unlink(missing_ok=True)
        if search.gave_up or not has_best:
            raise TrainingError(
                f"The last {len(search.failures)} trials failed, so the sweep stops. The latest: "
                f"{search.failures[-1]}\nEach trial's folder has its {jobs.LOG}."
            )

    jobs.in_folder(folder, search_in, again=search_in)


def _require_a_score(cfg: CompleteConfig, goal: Goal) -> None:
    if not jobs.has_budget(cfg):
        raise ConfigError("A trial needs an end. Set max_env_step, or for a run on logged data max_train_iter.")
    reads_evaluations = any(metric.startswith("eval.") for metric in goal.metrics.values())
    if reads_evaluations and not cfg.env.n_evaluator_episode and "ope" not in cfg:
        raise ConfigError(
            "Trials are scored by their evaluations, which env.n_evaluator_episode=0 turns off. Raise it, or name "
            "another --metric, such as episode.episode_return."
        )


def _require_free(folder: Path) -> None:
    taken = [name for name in (BASE, BEST, PLAN, "config.yaml") if (folder / name).exists()]
    if not (folder / STUDY).exists() and (taken or any(map(holds_run, [folder, *folder.glob("trial_*")]))):
        raise CheckpointError(
            f"{folder} holds {taken[0] if taken else 'a run'}, but no sweep. Choose another folder with exp_name=..."
        )


class _Search:
    def __init__(
        self,
        study: Study,
        folder: Path,
        source: str,
        overrides: Sequence[str],
        cfg: CompleteConfig,
        goal: Goal,
        prune: bool,
    ) -> None:
        self.study, self.folder, self.source, self.overrides = study, folder, source, overrides
        self.cfg, self.goal, self.prune = cfg, goal, prune
        self.failures: list[str] = []
        """Since the last trial that did not fail."""
        self._running: dict[jobs.Job, _Trial] = {}

    @property
    def gave_up(self) -> bool:
        return len(self.failures) >= _MOST_FAILURES_IN_A_ROW

    def run(self, wanted: int, at_once: int | None, guard: jobs.Guard) -> None:
        size, share = jobs.share_cores(self.cfg, wanted, at_once)
        left_behind, done = self.study.unfinished(), len(self.study.trials("COMPLETE", "PRUNED"))
        click.echo(f"Sweeping in {self.folder}, {size} at a time. Trials done: {done} of {wanted}.")
        try:
            with jobs.open_pool(size) as pool:
                while True:
                    while pool.has_room and not self.gave_up:
                        guard()
                        if (handle := left_behind.pop(0) if left_behind else self.study.ask(wanted)) is None:
                            break
                        self._start(handle, pool, share)
                    if not pool.running:
                        return
                    while not (ended := pool.wait()):
                        guard()
                        for job in pool.running:
                            self._follow(job, self._running[job])
                    guard()
                    for job in ended:
                        self._settle(self._running.pop(job), job, pool.interrupted)
        except (KeyboardInterrupt, SystemExit):
            click.echo("Interrupted. The same command continues the sweep.", err=True)
            raise

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"trial_{number:03d}"

    def _start(self, handle: "Trial", pool: jobs.Pool, share: Sequence[str]) -> None:
        point, folder = suggest(self.study.space, handle), self._folder_of(handle.number)
        if (earlier := self.study.duplicate_of(handle)) is not None and not folder.exists():
            self.study.tell(handle, "COMPLETE", earlier.value, excess_of(earlier))
            click.echo(f"trial {handle.number}: the same as trial {earlier.number}")
            return
        limits = {axis: point.get(f"max_{axis}", self.cfg[f"max_{axis}"]) for axis in ("env_step", "train_iter")}
        budgets = {axis: int(float(limit)) for axis, limit in limits.items() if limit not in (None, "null")}
        axis = next(iter(budgets), "train_iter")
        measure = Measure(self.goal.metrics[self.goal.objective.measure], axis)
        trial = _Trial(handle, folder, point, CurveReader(folder, measure), budgets.get(axis))
        resume = jobs.can_resume(folder)
        if result_of(folder) is not None:  # It ended, but the sweep was killed before it took note.
            self._complete(trial)
            return
        overrides = jobs.with_overrides([*self.overrides, *overrides_of(point)], () if resume else share)
        self._running[pool.start(jobs.train_command(self.source, overrides, folder, resume), folder)] = trial
        click.echo(f"trial {handle.number}: {'continues' if resume else 'starts'} with {_words(point)}")

    def _rungs(self, trial: _Trial, curve: Curve, count: int) -> list[float]:
        assert trial.budget is not None
        objective = self.goal.objective._replace(bounds=())
        ends, name = (trial.budget * rung / RUNGS for rung in range(1, count + 1)), objective.measure
        return [judge(objective, self.goal.score, {name: curve}, end).values[name] for end in ends]

    def _follow(self, job: jobs.Job, trial: _Trial) -> None:
        if not self.prune or trial.is_pruned or trial.budget is None or (curve := trial.reader.read()) is None:
            return
        # By the metric's own rows alone: an evaluator that runs apart logs later than the steps that it judges.
        rung = int(curve.x[-1] * RUNGS // trial.budget)
        if trial.rung < rung < RUNGS:
            trial.rung = rung
            self.study.report(trial.handle, self._rungs(trial, curve, rung))
            if trial.handle.should_prune():
                trial.is_pruned = True
                job.stop()

    def _settle(self, trial: _Trial, job: jobs.Job, interrupted: bool) -> None:
        if result_of(trial.folder) is not None:
            self._complete(trial)
        elif trial.is_pruned:
            self.study.tell(trial.handle, "PRUNED")
            self.failures.clear()
            click.echo(f"trial {trial.handle.number}: pruned at {trial.rung / RUNGS:.0%} of its budget")
        elif not interrupted:  # An interrupted one stays open in the study, and is continued.
            self._fail(trial, job.failure())

    def _fail(self, trial: _Trial, reason: str) -> None:
        self.study.tell(trial.handle, "FAIL")
        self.failures.append(reason)
        click.echo(f"trial {trial.handle.number}: failed: {reason}")

    def _complete(self, trial: _Trial) -> None:
        objective, curves = self.goal.objective, {}
        for name, metric in self.goal.metrics.items():
            measure = trial.reader.measure._replace(metric=metric)
            if (curve := CurveReader(trial.folder, measure).read()) is None:
                if self.study.best() is None:  # The metric is the likely fault, and the trial stays open for another.
                    raise explain_absence([trial.folder], measure, name)
                self._fail(trial, f"it logged no {metric}")
                return
            curves[name] = curve
        main = curves[objective.measure]
        values, rank = judge(objective, self.goal.score, curves, max(main.x[-1], trial.budget or 0))
        if trial.budget is not None:
            self.study.report(trial.handle, self._rungs(trial, main, RUNGS - 1))
        # A value right on a strict bound breaks it by the least amount.
        value, excess = values[objective.measure], 0.0 if rank.keeps_bounds else max(-rank.nearness, math.ulp(0))
        if is_best := self.study.would_be_best(trial.handle, value, excess):
            self._write_best(trial.folder)  # First, so that a kill between the two cannot leave it stale.
        self.study.tell(trial.handle, "COMPLETE", value, excess)
        self.failures.clear()
        others = "".join(f", {name} {values[name]:.4g}" for name in objective.names[1:])
        remark = ", out of bounds" if excess else ", the best so far" * is_best
        click.echo(f"trial {trial.handle.number}: scores {value:.4g}{others}{remark}")

    def _write_best(self, run: Path) -> None:
        """Without the trial's folder and its share of the cores, so that `train` takes the file as it is."""
        saved = {key: value for key, value in read_file(run / "config.yaml")[0].items() if key != "exp_name"}
        saved["runtime"]["threads"] = self.cfg.runtime.threads
        path = self.folder / BEST
        # It is there to be trained from, so people change its values too.
        if path.exists() and self.study.best_digest not in (None, _digest(path.read_bytes())):
            click.echo(f"{path} was edited, so that version is kept as {set_aside(path).name}.")
        save_own_config(with_arrays(saved, run), path)
        self.study.best_digest = _digest(config_text(saved))

    def summarise(self) -> None:
        if (best := self.study.best()) is None:
            return
        if not (self.folder / BEST).exists():
            self._write_best(self._folder_of(best.number))
        complete, pruned, failed = (len(self.study.trials(state)) for state in ("COMPLETE", "PRUNED", "FAIL"))
        click.echo(f"Trials: {complete} complete, {pruned} pruned, {failed} failed.")
        if excess_of(best):
            click.echo(f"No trial has met {self.goal.objective.conditions}, so the nearest one is the best.")
        click.echo(f"The best is trial {best.number}, which scores {best.value:.4g} with {_words(best.params)}")
        config, runs = (shell_word(path) for path in (self.folder / BEST, f"{self.folder}_best"))
        seeds = f"{self.cfg.seed + 1}-{self.cfg.seed + 5}"
        click.echo(f"Confirm it on other seeds with: ding-like train {config} --seeds {seeds} exp_name={runs}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _words(point: dict[str, Any]) -> str:
    return " ".join(f"{key}={f'{value:.4g}' if isinstance(value, float) else value}" for key, value in point.items())
