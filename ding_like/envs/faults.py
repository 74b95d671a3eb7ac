"""What can go wrong inside an env, and how it is reported."""

import sysconfig
import traceback
from typing import NoReturn, Self

import gymnasium
import numpy as np

from ding_like.spaces import ObservationError
from ding_like.utils.errors import CheckpointError, ConfigError, EnvError

LARGEST_REWARD = float(np.finfo(np.float32).max)


class NonFiniteError(EnvError):
    """An observation or a reward holds NaN or inf."""


class InvalidObservationError(EnvError):
    """An observation does not fit its space."""


class UnknownEnvError(ConfigError):
    """No env has this id."""


class MultiPlayerError(ConfigError):
    """A game was given where an env for one player is needed."""

    @classmethod
    def about(cls, name: str) -> Self:
        return cls(
            f"{name} is a game for several players. To train by self-play, give the config a league section, as with "
            "league.opponents=uniform; in a script, use GameManager."
        )


class Fault(Exception):
    """An env misbehaved. The text continues a sentence that the manager begins with the env's index and step.

    `row` is the env, if the fault was found in a batch. The user gets an error of the class `raised_as`.
    """

    def __init__(self, text: str, row: int | None = None, raised_as: type[EnvError] = EnvError) -> None:
        super().__init__(text)
        self.row, self.raised_as = row, raised_as


class Lost(Fault):
    """A worker hung or died, so its env cannot be called again."""


class Hung(BaseException):
    """Raised inside an env that overran its timeout. It is no `Exception`, so that the env does not swallow it."""


def as_number(value: object, field: str, row: int | None = None) -> float:
    """Return a number of any type, or a one-element array, as a float that float32 can hold."""
    try:
        number = float(value if isinstance(value, int | float | np.number) else np.asarray(value).item() + 0)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise Fault(f"returned an invalid {field}: {value!r:.80} is not one number.", row) from None
    if not -LARGEST_REWARD <= number <= LARGEST_REWARD:
        shown = "NaN" if number != number else number
        raise Fault(f"returned an invalid {field}: {shown} is not a finite float32.", row, NonFiniteError)
    return number


def invalid_observation(row: int, problem: object, raised_as: type[EnvError] = InvalidObservationError) -> Fault:
    return Fault(f"returned an invalid observation: {problem}.", row, raised_as)


def error_class(error: BaseException) -> type[EnvError]:
    if isinstance(error, Fault):
        return error.raised_as
    return InvalidObservationError if isinstance(error, ObservationError) else EnvError


def timed_out(key: str, seconds: float | None) -> str:
    return f"hung: it passed the timeout of {seconds:g} s. If it is only slow, raise env.manager.{key}."


def not_running(failed: bool) -> EnvError:
    state = "were closed after a fault or an interruption" if failed else "are not running"
    return EnvError(f"The envs {state}. Call launch() first.")


def is_survivable(error: BaseException) -> bool:
    """Whether a new env may do better. It would not after Ctrl-C or a wrong setting."""
    return isinstance(error, Exception | SystemExit | Hung) and not isinstance(error, ConfigError | CheckpointError)


def describe_fault(error: BaseException, phase: str, timeout: float | None) -> str:
    """`explain`, also for a call that has passed its `timeout`."""
    if not isinstance(error, Hung):
        return explain(error)
    return f"{timed_out('step_timeout' if phase == 'step' else 'reset_timeout', timeout)} It was {location(error)}."


def raise_fault(error: BaseException, subject: str, phase: str, timeout: float | None, advice: str = "") -> NoReturn:
    """Raise what the user should see of an error in an env. `subject` begins the sentence."""
    if not isinstance(error, Exception | SystemExit | Hung):
        raise error
    if phase == "constructor" and isinstance(error, ConfigError):
        raise error
    text = f"{subject} {describe_fault(error, phase, timeout)} {advice}".rstrip()
    raise error_class(error)(text) from (error.__cause__ if isinstance(error, Fault) else error)


def explain(error: BaseException) -> str:
    """Return the end of a sentence about an env, with no traceback, since the command line shows it whole."""
    if isinstance(error, Fault):
        return str(error)
    if isinstance(error, ObservationError):
        return f"returned an invalid observation: {error}."
    text = str(error).partition("Traceback (most recent call last)")[0].strip()
    return f"raised {type(error).__name__}{': ' if text else ''}{text} ({location(error)}).{_old_gym_hint(error)}"


def _old_gym_hint(error: BaseException) -> str:
    """A ported env may keep Gym's API, but the Gymnasium env inside it has another."""
    seeds = isinstance(error, AttributeError) and error.name == "seed" and isinstance(error.obj, gymnasium.Env)
    if seeds or (isinstance(error, ValueError) and str(error).startswith("too many values to unpack (expected 4")):
        return " If this code uses old Gym's API on a Gymnasium env, build it as DingEnvWrapper(gymnasium.make(...))."
    return ""


def location(error: BaseException) -> str:
    """Return where `error` was raised, and the last line of the user's own code if that was inside a library."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "ding_like/envs/" not in frame.filename]
    frames = frames or traceback.extract_tb(error.__traceback__)
    libraries = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    caller = f", from {own[-1].filename}:{own[-1].lineno}" if own and own[-1] is not frames[-1] else ""
    return f"at {frames[-1].filename}:{frames[-1].lineno}{caller}"
