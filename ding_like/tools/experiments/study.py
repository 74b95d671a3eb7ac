"""A sweep's Optuna study, kept in SQLite so that the same command continues it."""

import itertools
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ding_like.config.schema.best import Objective
from ding_like.paths import utf8_name
from ding_like.tools.experiments.folders import STUDY
from ding_like.tools.experiments.records import Settings, as_texts, differing_keys
from ding_like.tools.experiments.space import Space, grid_of, suggest
from ding_like.utils.errors import CheckpointError
from ding_like.utils.extras import import_extra
from ding_like.utils.objects import has_methods
from ding_like.utils.streams import derive_seed

if TYPE_CHECKING:
    from optuna import Trial
    from optuna.storages import RDBStorage
    from optuna.trial import FrozenTrial

NAME = "sweep"
RUNGS = 10
"""Trials evaluate at different steps, so they are compared at each tenth of the budget."""
_FIRST_RUNG, _TRIALS_BEFORE_PRUNING, _RANDOM_TRIALS = 3, 5, 10


def library() -> Any:
    return import_extra("optuna", "sweep", "sweep")


def excess_of(trial: "FrozenTrial") -> float:
    """Return by how much a trial has broken the sweep's bounds, or 0."""
    return float(trial.user_attrs.get("excess", 0.0))


class Study:
    def __init__(self, storage: "RDBStorage", space: Space, seed: int, objective: Objective) -> None:
        self._optuna, self._storage, self.space, self._seed = library(), storage, space, seed
        pruner = self._optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _FIRST_RUNG)
        direction = "minimize" if objective.minimize else "maximize"
        self._study = self._optuna.create_study(
            storage=storage, study_name=NAME, direction=direction, pruner=pruner, load_if_exists=True
        )
        self._is_bounded = bool(objective.bounds)
        # From Optuna 5 on a trial holds its constraints. Before that, the sampler asked a function.
        self._sampler_asks = self._is_bounded and not has_methods(self._optuna.Trial, "set_constraint")
        self._renew_sampler()
        self._tried = [trial.params for trial in self.trials("COMPLETE", "PRUNED", "RUNNING")]

    def trials(self, *states: str) -> list[Any]:
        return self._study.get_trials(False, [self._optuna.trial.TrialState[name] for name in states] or None)

    def best(self) -> Any:
        """Return the earliest complete trial with the best score, of those nearest to the bounds, or None."""
        complete = self.trials("COMPLETE")
        return min(complete, key=lambda trial: self._loss(trial.number, trial.value, excess_of(trial)), default=None)

    def would_be_best(self, trial: "Trial", value: float, excess: float) -> bool:
        best, loss = self.best(), self._loss(trial.number, value, excess)
        return best is None or loss < self._loss(best.number, best.value, excess_of(best))

    def _loss(self, number: int, value: float, excess: float) -> tuple[float, float, int]:
        return excess, value if self._study.direction.name == "MINIMIZE" else -value, number

    def require_same(self, settings: Settings, folder: Path) -> None:
        """Trials compare only within one config, space and score."""
        identity, implied = as_texts(settings)
        began_with = self._study.user_attrs.get("identity", identity)
        changed = differing_keys([implied | began_with, implied | identity])
        # A misspelt metric shows only when the first trial ends, and until then nothing rests on it.
        if changed and ({*changed} - {"--metric", "--subject-to"} or self.trials("COMPLETE", "PRUNED")):
            raise CheckpointError(
                f"The sweep in {folder} began with another {', '.join(changed[:5])}. To continue it, repeat its "
                "command; for a new one, choose another folder with exp_name=..."
            )
        self._study.set_user_attr("identity", identity)

    @property
    def best_digest(self) -> str | None:
        """The checksum of `best.yaml` as the sweep wrote it."""
        digest: str | None = self._study.user_attrs.get("best_digest")
        return digest

    @best_digest.setter
    def best_digest(self, digest: str) -> None:
        self._study.set_user_attr("best_digest", digest)

    def unfinished(self) -> list[Any]:
        """Return the trials that an interruption or a kill left behind."""
        study_id = self._storage.get_study_id_from_name(NAME)
        find = self._storage.get_trial_id_from_study_id_trial_number
        return [self._optuna.Trial(self._study, find(study_id, each.number)) for each in self.trials("RUNNING")]

    def ask(self, wanted: int) -> Any:
        """Return a new trial, or None if there are enough. A space of no more than `wanted` points is walked."""
        if len(self.trials("COMPLETE", "PRUNED", "RUNNING")) >= wanted:
            return None
        if (grid := grid_of(self.space, wanted)) is not None and not self.trials("WAITING"):
            points = (dict(zip(self.space, values, strict=True)) for values in itertools.product(*grid))
            if (point := next((each for each in points if each not in self._tried), None)) is None:
                return None
            self._study.enqueue_trial(point)
        self._renew_sampler()
        trial = self._study.ask()
        self._tried.append(suggest(self.space, trial))
        return trial

    def _renew_sampler(self) -> None:
        # Seeded by the trial's number, or a continued sweep would draw its first points again.
        seed = derive_seed(self._seed, "sweep", str(len(self.trials()))) % 2**32
        self._study.sampler = self._optuna.samplers.TPESampler(
            seed=seed,
            n_startup_trials=_RANDOM_TRIALS,
            constant_liar=True,
            constraints_func=(lambda trial: [excess_of(trial)]) if self._sampler_asks else None,
        )

    def duplicate_of(self, trial: "Trial") -> "FrozenTrial | None":
        """Return a complete trial with the same values, whose run this one would only repeat."""
        return next((each for each in self.trials("COMPLETE") if each.params == trial.params), None)

    def report(self, trial: "Trial", values: Sequence[float]) -> None:
        for rung, value in enumerate(values, 1):
            trial.report(value, rung)  # Optuna keeps the first value of a rung.

    def tell(self, trial: "Trial", state: str, value: float | None = None, excess: float = 0.0) -> None:
        if excess:
            trial.set_user_attr("excess", excess)
        if self._is_bounded and not self._sampler_asks:
            trial.set_constraint("excess", excess)
        self._study.tell(trial, value, self._optuna.trial.TrialState[state])


def _require_ours(path: Path) -> None:
    """Optuna would add its tables to any database, and the name is a common one for people's own studies."""
    if not path.exists():
        return
    with closing(sqlite3.connect(path)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        is_ours = not tables or "studies" in tables
        if {"studies", "trials", "study_user_attributes"} <= tables:
            names = {name for (name,) in database.execute("SELECT study_name FROM studies")}
            keys = {key for (key,) in database.execute("SELECT key FROM study_user_attributes")}
            # Without our mark it may yet be ours, from a command that was killed as it began.
            is_ours = "identity" in keys or (
                names <= {NAME} and not database.execute("SELECT 1 FROM trials").fetchone()
            )
    if not is_ours:
        raise CheckpointError(f"{path} is not a sweep's database. Choose another folder with exp_name=...")


@contextmanager
def open_study(folder: Path, space: Space, seed: int, objective: Objective) -> Iterator[Study]:
    optuna = library()
    from sqlalchemy import URL
    from sqlalchemy.exc import SQLAlchemyError

    verbosity, storage = optuna.logging.get_verbosity(), None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = (folder / STUDY).absolute()
    try:
        _require_ours(path)
        with warnings.catch_warnings(), utf8_name(path.parent) as place:
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            warnings.filterwarnings("ignore", "The reported value is ignored")
            storage = optuna.storages.RDBStorage(
                URL.create("sqlite", database=str(Path(place, STUDY))).render_as_string()
            )
            yield Study(storage, space, seed, objective)
    except (sqlite3.Error, SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = error.__cause__ or error
        raise CheckpointError(f"Cannot use {path}: {cause}. Check the free space, or choose another folder.") from error
    finally:
        optuna.logging.set_verbosity(verbosity)
        if storage is not None:
            storage.remove_session()
            storage.engine.dispose()
