"""Going on in envs that the caller keeps between two parts of a run.

Such an env has lived on, and the caller may have played in it or changed it, so a snapshot's attributes are never put
back. An env that is as it was left simply goes on. Any other replays its episode, or failing that begins a new one.
"""

from collections.abc import Sequence

from ding_like.envs.single.attributes import attributes_of, checksums, package_of
from ding_like.envs.single.env_state import Loaded
from ding_like.envs.single.settings import Settings, settings_of
from ding_like.utils.state import State

Look = dict[str, int]


class Loan:
    """What is remembered of the caller's envs from one manager to the next."""

    def __init__(self, envs: Sequence[object] = (), with_manager: bool = False) -> None:
        """`envs` are the objects that hold the episodes, by index, if this process can see them."""
        self.with_manager = with_manager
        """Whether the manager is the caller's too, and so stays open."""
        self._envs, self._first = envs, [*map(_look_at, envs)]
        self._settings = settings_of(envs[0]) if envs else {}
        self._left: list[Look] = []
        self._point: tuple[object, ...] | None = None

    def settings(self) -> Settings:
        """Return those of the first env. Its containers count as they were before a run could fill them."""
        return self._settings | settings_of(self._envs[0], only_scalars=True) if self._envs else {}

    def lives_on(self, is_open: bool) -> bool:
        """Whether these very envs were in a snapshot. A caller's manager that has closed builds new ones."""
        return self._point is not None and (is_open or not self.with_manager)

    def note(self, point: tuple[object, ...]) -> None:
        """Remember how the envs stand at a snapshot. `point` tells that from other snapshots."""
        self._point, self._left = point, [*map(_look_at, self._envs)]

    def is_untouched(self, index: int | None, point: tuple[object, ...]) -> bool:
        """Whether an env still stands where the snapshot at `point` has it."""
        if index is None or not self._envs or point != self._point:
            return False
        return _look_at(self._envs[index]) == self._left[index] and _shows_play(self._first[index], self._left[index])


def _look_at(env: object) -> Look:
    return checksums(attributes_of(env), package_of(type(env)))


def _shows_play(before: Look, after: Look) -> bool:
    """An env that keeps its whole state in an outside simulator looks the same whatever is done with it."""
    return any(before.get(name) != value for name, value in after.items() if not name.startswith("_np_random"))


class AsItIs:
    """A `Restorable` that leaves an env's attributes alone."""

    def rewind(self, saved: State, replay_passed: bool) -> bool:
        return False

    def load(self, saved: State) -> Loaded:
        return Loaded(None, None)
