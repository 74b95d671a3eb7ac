"""Steps many games as columns."""

import contextlib
import copy
import logging
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ding_like.envs.core.seeds import env_seeds, episode_seed
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.step import EnvStep
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.core.watchdog import Watchdog
from ding_like.envs.faults import LARGEST_REWARD, Fault, Hung, as_number, explain, not_running, raise_fault
from ding_like.envs.games.drivers import Driver, Event, drive, read_seats
from ding_like.envs.serial.runner import make_watchdog
from ding_like.envs.single.adapter import every_layer
from ding_like.envs.single.env_state import LOST_CURE, Keeper, only_own_state
from ding_like.spaces import LiteralBox, ObservationError, action_spec
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.state import has_state_dict
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves, tree_map

MOST_LOGGED_MOVES = 100_000
"""A longer game cannot be replayed."""
logger = logging.getLogger(__name__)


class GameResult(NamedTuple):
    """A game that has ended: the `number`th at its table, from 0, with each seat's return."""

    env: int
    number: int
    returns: list[float]
    length: int
    moves: list[list[Any]]


@dataclass(slots=True)
class _Progress:
    """Of one table. A snapshot keeps it."""

    seed: int
    begun: int = 0
    game_seed: int = 0
    length: int = 0
    returns: list[float] = field(default_factory=list)
    moves: list[list[Any]] = field(default_factory=list)


def require_builders(user: object, env_fn: Any) -> None:
    if not isinstance(env_fn, Sequence) or not env_fn or not all(map(callable, env_fn)):
        raise ConfigError(f"{type(user).__name__} takes a list of functions, each of which builds one game.")


def close_games(games: Sequence[Any], watch: Watchdog) -> None:
    watch.thread = threading.get_ident()
    for index, game in enumerate(games):
        try:
            watch.call = index, "close"
            game.close()
        except (Exception, Hung) as error:  # The others must still close, and an earlier error matters more.
            logger.warning("Game %d, in close, %s", index, "hung." if type(error) is Hung else explain(error))
        finally:
            watch.call = None
    watch.stop()


class GameManager(VecEnv):
    """N PettingZoo games that step together, in this process, and begin anew as soon as they end.

    Observations and actions are dicts by seat name, of trees [N, ...]; rewards, flags and `to_move` are [N, seats].
    A seat gets its view, its reward since it last moved, and its flags on the step after which it is to move or has
    left. At other times its view is stale. The manager never rewrites an array that it has handed out.
    """

    max_episode_steps = None
    observations: dict[str, Tree]
    to_move: np.ndarray

    def __init__(
        self, env_fn: Sequence[Callable[[], Any]], cfg: Mapping[str, Any] | None = None, use_mask: bool = True
    ) -> None:
        require_builders(self, env_fn)
        self.settings = read_settings(cfg)[0]
        if (kind := self.settings.type) != "base":
            raise ConfigError(f"Games run in the training process, but env.manager.type is {kind}. Set it to base.")
        self._watch = make_watchdog(self.settings)
        self._env_fn, self.env_num = list(env_fn), len(env_fn)
        self._drivers: list[Driver] = []
        self._built: list[Driver] = []  # Until the launch.
        self._keepers: list[Keeper] = []
        self._tables = [_Progress(secrets.randbits(63)) for _ in env_fn]
        self._next_id, self.seeded = 0, False
        self.episode_ids = np.full(self.env_num, -1, np.int64)
        self.inexact: list[str] = []
        with isolated_randomness(0), self._guard():
            self._watch.call = 0, "constructor"
            self.seats, self.turn_based, self._portrait = read_seats(self._env_fn[0], use_mask)
        self._watch.stop()

    @property
    def closed(self) -> bool:
        return not self._drivers

    @property
    def episode_steps(self) -> np.ndarray:
        return np.array([table.length for table in self._tables], np.int32)

    def game_number(self, index: int) -> int:
        return self._tables[index].begun - 1

    def seed(self, seed: int | Sequence[int] | Mapping[int, int]) -> None:
        """Seed the games that begin from now on."""
        for index, value in env_seeds(seed, self.env_num).items():
            self._tables[index].seed, self._tables[index].begun = value, 0
        self.seeded = True

    def launch(self) -> None:
        if self.closed:
            self.reset()

    def reset(self) -> None:
        """Begin new games at all tables."""
        with self._guard():
            self._drivers, self._built = self._drivers or self._build(), []
            empty = {seat.name: seat.observations.empty(self.env_num) for seat in self.seats}
            self.observations = tree_map(np.zeros_like, empty)
            self.to_move = np.zeros((self.env_num, len(self.seats)), bool)
            self._begin(range(self.env_num))

    def held_envs(self) -> list[Any]:
        """Return the games, building them if need be."""
        with self._guard():
            return [driver.simulator for driver in self._drivers or self._build()]

    def adopt_bounds(self, space: Any) -> None:
        """Scale actions as a stored policy with this action space expects."""
        for number, seat in enumerate(self.seats):
            if isinstance(space, LiteralBox) and space == seat.actions.space:
                self.seats[number] = seat._replace(actions=action_spec(space))

    def _build(self) -> list[Driver]:
        for index in range(len(self._built), self.env_num):
            self._watch.call = index, "constructor"
            driver = drive(self._env_fn[index]())
            for other, built in enumerate(self._built):
                if built.simulator is driver.simulator:
                    raise Fault(f"is the same object as game {other}. Each factory must build a new game.")
            self._built.append(driver)
            stack = [driver.game] if has_state_dict(driver.game) else every_layer(driver.game)
            self._keepers[index:] = [Keeper(stack, self.description)]
        return self._built

    def restart(self) -> None:
        """Begin every table's sequence of games again from the first."""
        for table in self._tables:
            table.begun = 0
        self.reset()

    def close(self) -> None:
        drivers, self._drivers, self._built = self._drivers or self._built, [], []
        close_games(drivers, self._watch)

    def advance(self, actions: Mapping[str, np.ndarray], active: np.ndarray | None = None) -> EnvStep:
        """Make the moves, on the policy's scale, of the seats that are to move, in the games that are `active`."""
        if self.closed:
            raise not_running(False)
        chosen = [seat.actions.to_env(actions[seat.name]) for seat in self.seats]
        views, to_move = tree_map(np.ndarray.copy, self.observations), self.to_move.copy()
        reward = np.zeros(to_move.shape, np.float32)
        terminated, truncated = np.zeros((2, *to_move.shape), bool)
        ended: list[Any] = []
        with self._guard():
            for index in range(self.env_num) if active is None else np.flatnonzero(active).tolist():
                driver, table, self._watch.call = self._drivers[index], self._tables[index], (index, "step")
                moves = [chosen[seat][index] for seat in driver.movers]
                for seat in driver.movers:
                    to_move[index, seat] = False
                table.length += 1
                if table.length <= MOST_LOGGED_MOVES:  # A copy, as the game may change an action in place.
                    table.moves.append([move if type(move) is int else move.copy() for move in moves])
                for event in driver.step(moves):
                    seat, _, _, is_terminal, is_cut, _ = event
                    reward[index, seat] = self._take(index, event, views, to_move)
                    if is_terminal or is_cut:
                        terminated[index, seat], truncated[index, seat] = is_terminal, is_cut
                if not driver.movers:
                    ended.append(self._result(index))
            self._refuse_non_finite(views, "step")
            self.observations, self.to_move = views, to_move
            if ended:
                self._begin([result.env for result in ended])
        return EnvStep(views, reward, terminated, truncated, ended)

    def cut(self, index: int) -> GameResult:
        """End a game as it stands, and begin the next."""
        result = self._result(index)
        with self._guard():
            self._watch.call = index, "step"
            for seat, reward in self._drivers[index].unseen_rewards().items():
                result.returns[seat] += as_number(reward, f"reward for {self.seats[seat].name}")
            self._begin([index])
        return result

    def _result(self, index: int) -> GameResult:
        table = self._tables[index]
        return GameResult(index, table.begun - 1, table.returns, table.length, table.moves)

    def _take(self, index: int, event: Event, views: dict[str, Tree], to_move: np.ndarray) -> float:
        """Store what a seat is shown, and return its reward."""
        number, obs, reward, terminated, truncated, info = event
        seat = self.seats[number]
        if not (terminated or truncated):
            to_move[index, number] = True
        if obs is not None or not terminated:  # Nothing is learned from a terminal view, and some games give none.
            if seat.mask:
                obs = seat.joined(obs, info, terminated or truncated, self._drivers[index], number)
            try:
                seat.observations.write(views[seat.name], index, obs)
            except ObservationError as error:
                raise ObservationError(f"for {seat.name}, {error}") from None
        if type(reward) not in (int, float) or not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
            reward = as_number(reward, f"reward for {seat.name}")
        self._tables[index].returns[number] += reward
        return reward

    def _begin(self, indices: Sequence[int]) -> None:
        views, to_move = tree_map(np.ndarray.copy, self.observations), self.to_move.copy()
        ids = self.episode_ids.copy()
        for index in indices:
            driver, table, self._watch.call = self._drivers[index], self._tables[index], (index, "reset")
            table.game_seed, table.begun = episode_seed(table.seed, table.begun), table.begun + 1
            table.length, table.returns, table.moves = 0, [0.0] * len(self.seats), []
            to_move[index], ids[index], self._next_id = False, self._next_id, self._next_id + 1
            self._keepers[index].mark()
            for event in driver.reset(table.game_seed):
                self._take(index, event, views, to_move)
            if not driver.movers:
                raise Fault("has no player to move. Set `agents`, and clear the terminations, in reset.")
        self._refuse_non_finite(views, "reset")
        self.observations, self.to_move, self.episode_ids = views, to_move, ids

    def _refuse_non_finite(self, views: dict[str, Tree], phase: str) -> None:
        for seat in self.seats:
            if found := seat.observations.find_non_finite(views[seat.name]):
                self._watch.call = found[0], phase
                raise ObservationError(f"for {seat.name}, {found[1]}")

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """Blame whatever the block raises, and a hang, on the call that `self._watch.call` names."""
        watch = self._watch
        watch.start()
        watch.thread = threading.get_ident()
        try:
            yield
        except (Exception, Hung) as error:
            call, watch.call = watch.call, None
            self.close()
            if call is None:
                raise
            index, phase = call
            when = f"at move {self._tables[index].length}" if phase == "step" else f"in its {phase}"
            raise_fault(error, f"Game {index}, {when},", phase, watch.timeouts[phase])
        finally:
            watch.call = None

    def state_dict(self) -> dict[str, Any]:
        self.launch()
        kept = []
        with self._guard():
            for index, keeper in enumerate(self._keepers):
                self._watch.call = index, "state_dict"
                kept.append(keeper.save())
        return {
            "tables": [asdict(table) for table in self._tables],
            "kept": kept,
            "observations": self.observations,
            "to_move": self.to_move,
            "episode_ids": self.episode_ids,
            "next_id": self._next_id,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore each game from its own state, or else by replay. Failing both, begin anew and say so in `inexact`."""
        self._require_fit(state)
        with isolated_randomness():  # The global generators belong to the run, which may have restored them already.
            self.launch()
            self._tables = [_Progress(**copy.deepcopy(saved)) for saved in state["tables"]]
            self.observations, self.to_move = tree_map(np.array, state["observations"]), np.array(state["to_move"])
            self.episode_ids, self._next_id, self.seeded = np.array(state["episode_ids"]), state["next_id"], True
            for index in range(self.env_num):
                with self._guard():
                    if reason := self._restore(index, self._kept_in(state, index)):
                        self.inexact.append(
                            f"Game {index} was reset after {self._tables[index].length} moves, because {reason}. For "
                            "an exact resume, draw from the seed of reset, or give it state_dict() and "
                            "load_state_dict()."
                        )
                        self._begin([index])

    def _require_fit(self, state: Mapping[str, Any]) -> None:
        ours = {seat.name: seat.observations.empty(self.env_num) for seat in self.seats}
        found, wanted = ([leaf.shape for leaf in tree_leaves(tree)] for tree in (state.get("observations"), ours))
        if "tables" not in state or list(state["observations"]) != list(ours) or found != wanted:
            raise CheckpointError(
                f"The snapshot does not hold {self.env_num} games with these seats and observations. Resume with the "
                "same game and env.collector_env_num, or start a new run."
            )

    def _kept_in(self, state: Mapping[str, Any], index: int) -> Mapping[str, Any]:
        if "kept" in state:
            return state["kept"][index]
        if (own := state["own"][index]) is not None:  # An older snapshot.
            return only_own_state(self._drivers[index].game, own)
        names = self._keepers[index].names
        return {"names": names, "layers": [{} for _ in names], "whole": False}

    def _restore(self, index: int, kept: Mapping[str, Any]) -> str | None:
        """Bring one game back, and return the reason if that failed."""
        keeper, reason = self._keepers[index], None
        if kept["whole"]:
            self._watch.call = index, "reset"
            self._drivers[index].reset(self._tables[index].game_seed)
            self._drivers[index].movers = np.flatnonzero(self.to_move[index]).tolist()
        else:
            reason = self._replay(index)
            if keeper.rewind(kept, reason is None):
                reason = self._replay(index)
        self._watch.call = index, "load_state_dict"
        why_reset, lost = keeper.load(kept)
        if lost:
            self.inexact.append(f"Game {index} {lost}. {LOST_CURE}")
        return why_reset or reason

    def _replay(self, index: int) -> str | None:
        driver, table = self._drivers[index], self._tables[index]
        if table.length > MOST_LOGGED_MOVES:
            return f"only {MOST_LOGGED_MOVES:,} moves are kept for a replay"
        saved, table.returns = table.returns, [0.0] * len(self.seats)
        views, movers = tree_map(np.ndarray.copy, self.observations), np.flatnonzero(self.to_move[index]).tolist()
        try:
            self._watch.call = index, "reset"
            events = driver.reset(table.game_seed)
            for moves in (*copy.deepcopy(table.moves), None):
                for event in events:
                    self._take(index, event, views, self.to_move.copy())
                self._watch.call = index, "step"
                events = [] if moves is None else driver.step(moves)
        except Exception as error:  # Once a game has strayed, the old moves may be illegal.
            return f"in a replay it {explain(error).rstrip('.')}"
        finally:
            replayed, table.returns = table.returns, saved
        same = all(map(np.array_equal, tree_leaves(views), tree_leaves(self.observations)))
        return None if same and (driver.movers, replayed) == (movers, saved) else "a replay ended elsewhere"
