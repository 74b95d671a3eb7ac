"""Errors that you can fix. Each is a `DingError`, which the command line prints without a traceback."""

import difflib
from collections.abc import Iterable


class DingError(Exception):
    """The base of ding_like's errors. The command line prints their message without a traceback."""


class ConfigError(DingError, ValueError):
    """A setting is unknown or invalid, or does not fit the env or the model."""


class PipelineError(DingError, RuntimeError):
    """A middleware is missing, misplaced or misused."""


class EnvError(DingError, RuntimeError):
    """An env raised, hung, died or returned something invalid."""


class NoLegalActionError(EnvError):
    """An action mask allows nothing, though the episode goes on."""


class DataError(DingError, ValueError):
    """A dataset cannot be read, is invalid, or does not fit the env or the policy."""


class TrainingError(DingError, RuntimeError):
    """A loss or a weight is not finite, or some seeds or trials failed. Non-finite weights are never saved."""


class CheckpointError(DingError, RuntimeError):
    """A checkpoint, snapshot or run folder cannot be written or opened."""


class MissingCodeError(CheckpointError):
    """A checkpoint's policy needs code that no file holds. `arguments` are those of `load_policy` that can give it."""

    def __init__(self, message: str, arguments: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.arguments = tuple(arguments)


class ClusterError(DingError, RuntimeError):
    """Ray cannot be reached, or a process of the run keeps dying."""


class LearnerLostError(ClusterError):
    """One of several learner processes has died."""


def nearest(name: object, options: Iterable[str]) -> str | None:
    """Return the option that `name` may be a misspelling of."""
    # Of options that differ only in case, the one that begins as `name` does comes last, and so wins.
    ranked = sorted(options, key=lambda option: (option[:1] == str(name)[:1], option))
    by_lower_case = {option.lower(): option for option in ranked}
    found = difflib.get_close_matches(str(name).lower()[:200], by_lower_case, n=1)
    return by_lower_case[found[0]] if found else None


def did_you_mean(name: object, options: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest option, or lists them if none is near."""
    known = sorted(options)
    if (near := nearest(name, known)) is not None:
        return f" Did you mean '{near}'?"
    return f" Choose from: {', '.join(known)}." if 0 < len(known) <= 30 else ""
