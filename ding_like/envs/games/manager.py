"""Steps many games as columns."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ding_like.envs.core.checks import require_finite
from ding_like.envs.core.measures import known_mean, measure_columns
from ding_like.envs.core.restore import Replayed, ReplayError, saved_spaces
from ding_like.envs.core.step import EnvStep
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.faults import LARGEST_REWARD, Fault, as_number
from ding_like.envs.games.drivers import Driver, Event, drive, read_seats
from ding_like.envs.single.adapter import every_layer
from ding_like.envs.single.description import EnvInfo
from ding_like.envs.single.env_state import StateSaver, only_own_state
from ding_like.envs.single.orders import Order, carry_out, layers_to_steer
from ding_like.spaces import LiteralBox, ObservationError, action_spec
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.state import State, has_state_dict
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import ArrayTree, Columns, tree_leaves, tree_map

MOST_LOGGED_MOVES = 100_000
"""A longer game cannot be replayed."""
_STORED_COUNTERS = {"lengths": "length", "begun": "begun", "episode_seeds": "game_seed"}


class GameResult(NamedTuple):
    """A game that has ended: the `number`th at its table, from 0, with each seat's return."""

    env: int
    number: int
    returns: list[float]
    length: int
    moves: list[list[Any]]
    measures: Sequence[Mapping[str, float]] = ()
    """By seat."""

    def measures_of(self, seats: Sequence[int]) -> dict[str, float]:
        """Return the mean over these seats of each measure, leaving out those whose infos never gave it."""
        columns = measure_columns([self.measures[seat] for seat in seats] if self.measures else [])
        return {name: known_mean(values) for name, values in columns.items()}


def require_builders(user: object, env_fn: object) -> None:
    if not isinstance(env_fn, Sequence) or not env_fn or not all(map(callable, env_fn)):
        raise ConfigError(f"{type(user).__name__} takes a list of functions, each of which builds one game.")


class GameManager(VecEnv[list[list[object]]]):
    """Steps several PettingZoo games together, and resets each one when it ends.

    `GameManager([make_game] * n)` needs no config. A game is an `AECEnv` or a `ParallelEnv`, and each of its
    `possible_agents` is called a *seat*. Games run in the training process, so `env.manager.type` must be `base`. The
    manager's timeouts apply. In a config, name the game in one of these ways:

    | Setting | Game |
    |---|---|
    | `env.env_id=classic/connect_four-v3` | One of PettingZoo's games, in its parallel form if it has one |
    | `env.env_id=mpe2.simple_spread_v4:parallel_env` | A class or a factory, called with `env.kwargs` |
    | `env.type=matrix_game` | `dizoo.games.MatrixGame`. `env.kwargs.payoff` defaults to `[[3, -2], [-2, 1]]` |
    | `env.type=three_player_nim` | `dizoo.games.ThreePlayerNim` |

    **How moves become transitions**

    - An env step is one move in a turn-based game, and one joint move in a parallel game.
    - A transition runs from a seat's move to its next turn, or until it leaves the game. It holds that seat's own
      observations and all its rewards in between. The loser's last move therefore gets the loss.
    - The discount applies once for each of the seat's own moves.
    - A player may leave early. A reward after that is an error, because no move could have earned it.
    - A reward before a seat's first move is included only in the episode's return.
    - After a truncation, the value bootstraps from the seat's last observation. Q-learning does not bootstrap if that
      observation's mask allows no action.

    **Action masks** take the same forms as in other envs, and a mask method may take the player as an argument. No
    player makes an illegal move, so PettingZoo's outermost wrappers against illegal moves are removed.

    **Resuming** is exact if the game has `state_dict()` and `load_state_dict()`. It is also exact if the game can be
    replayed from the seed of `reset` and at most 100,000 moves, so seed any random generator in `reset`. Otherwise the
    unfinished games restart, with a warning. State that a game keeps between episodes is saved as it is for any env.

    **Shapes.** Observations and actions are dicts by seat name, with arrays of shape `[N, ...]`. Rewards, flags and
    `to_move` have shape `[N, seats]`. A seat's observation, flags and accumulated reward are valid only when it is
    about to move or has just left.
    """

    kind, _saved_counters = "game", tuple(_STORED_COUNTERS)
    survives_faults = False
    to_move: np.ndarray
    _observations: Columns

    def __init__(
        self, env_fn: Sequence[Callable[[], object]], cfg: Mapping[str, object] | None = None, use_mask: bool = True
    ) -> None:
        require_builders(self, env_fn)
        super().__init__(len(env_fn), cfg)
        if (kind := self.settings.type) != "base":
            raise ConfigError(f"Games run in the training process, but env.manager.type is {kind}. Set it to base.")
        self._env_fn = list(env_fn)
        self._drivers: list[Driver] = []
        self._savers: list[StateSaver] = []
        # Of the current game at each table: each seat's return, and the moves of each step.
        self._scores: list[list[float]] = [[] for _ in env_fn]
        self._moves: list[list[list[Any]]] = [[] for _ in env_fn]
        with isolated_randomness(0), self._guard("constructor", 0):
            self.seats, self.turn_based, self._game_description = read_seats(self._env_fn[0], use_mask)
        self._watch.stop()
        self._rows_per_env = len(self.seats)

    @property
    def observations(self) -> Columns:
        self._require_open()
        return self._observations

    def game_number(self, index: int) -> int:
        return self.seeds.begun.item(index) - 1

    def held_envs(self) -> list[object]:
        with self._guard("constructor"):
            self._open()
        return [driver.simulator for driver in self._drivers]

    def adopt_bounds(self, space: gymnasium.Space) -> None:
        for number, seat in enumerate(self.seats):
            if isinstance(space, LiteralBox) and space == seat.actions.space:
                self.seats[number] = seat._replace(actions=action_spec(space))

    def advance(self, actions: ArrayTree, active: np.ndarray | None = None) -> EnvStep:
        """Make the moves of the seats that are to move, in the games that are `active`. It lists `GameResult`s."""
        return self._advance([seat.actions.to_env(actions[seat.name]) for seat in self.seats], active)

    def cut(self, index: int) -> GameResult:  # type: ignore[override]
        """End a game as it stands, and begin the next."""
        result = self._measured(self._result(index))
        with self._guard("step", index):
            for seat, reward in self._drivers[index].unseen_rewards().items():
                result.returns[seat] += as_number(reward, f"reward for {self.seats[seat].name}")
        self._begin_episodes([index])
        return result

    def _describe(self) -> EnvInfo:
        observed = gymnasium.spaces.Dict([(seat.name, seat.observations.space) for seat in self.seats])
        acted = gymnasium.spaces.Dict([(seat.name, seat.actions.space) for seat in self.seats])
        return EnvInfo(observed, acted, None, self._game_description)

    def _open(self) -> None:
        for index in range(len(self._drivers), self.env_num):
            self._watch.call = index, "constructor"
            driver = drive(self._env_fn[index]())
            for other, built in enumerate(self._drivers):
                if built.simulator is driver.simulator:
                    raise Fault(f"is the same object as game {other}. Each factory must build a new game.")
            self._drivers.append(driver)
            stack = [driver.game] if has_state_dict(driver.game) else every_layer(driver.game)
            self._savers[index:] = [StateSaver(stack, self.description)]

    def _deliver_order(self, order: Order, indices: list[int]) -> Mapping[int, object]:
        return {index: carry_out(order, layers_to_steer(self._drivers[index].game)) for index in indices}

    def _close(self) -> None:
        drivers, self._drivers = self._drivers, []
        for index, driver in enumerate(drivers):
            self._watch.close(driver.close, self._name(index), index)

    def _step(self, actions: list[list[object]], active: np.ndarray | None) -> EnvStep:
        views, to_move = tree_map(np.ndarray.copy, self._observations), self.to_move.copy()
        reward = np.zeros(to_move.shape, np.float32)
        terminated, truncated = np.zeros((2, *to_move.shape), bool)
        ended: list[Any] = []
        meter, seats = self._meter, len(self.seats)
        self._lengths += 1 if active is None else active
        for index in range(self.env_num) if active is None else np.flatnonzero(active).tolist():
            driver, logged, self._watch.call = self._drivers[index], self._moves[index], (index, "step")
            moves = [actions[seat][index] for seat in driver.movers]
            for seat in driver.movers:
                to_move[index, seat] = False
            if len(logged) < MOST_LOGGED_MOVES:  # A copy, as the game may change an action in place.
                logged.append([move if type(move) is int else copy.copy(move) for move in moves])
            for event in driver.step(moves):
                seat, _, _, is_terminal, is_cut, info = event
                if meter is not None:
                    meter.write(index * seats + seat, info)
                reward[index, seat] = self._take(index, event, views, to_move, self._scores[index])
                if is_terminal or is_cut:
                    terminated[index, seat], truncated[index, seat] = is_terminal, is_cut
            if not driver.movers:
                ended.append(self._result(index))
        self.to_move = to_move
        step = EnvStep(self._checked(views), reward, terminated, truncated, ended)
        if meter is not None:
            step.extras = {name: column.reshape(-1, seats) for name, column in meter.take(None).items()}
        return step

    def _measured(self, result: GameResult) -> GameResult:  # type: ignore[override]
        if self._meter is None:
            return result
        rows = range(result.env * len(self.seats), (result.env + 1) * len(self.seats))
        return result._replace(measures=[self._meter.finish(row, {}) for row in rows])

    def _reset(self, indices: list[int]) -> Columns:
        if len(indices) == self.env_num:
            self._observations = tree_map(np.zeros_like, self.observation_layout.empty(self.env_num))
            self.to_move = np.zeros((self.env_num, len(self.seats)), bool)
        return self._begin_games(indices)

    def _reset_ended(self, step: EnvStep, indices: list[int]) -> Columns:
        return self._checked(self._begin_games(indices))

    def _begin_games(self, indices: list[int]) -> Columns:
        views, self.to_move = tree_map(np.ndarray.copy, self._observations), self.to_move.copy()
        for index in indices:
            driver, self._watch.call = self._drivers[index], (index, "reset")
            self._scores[index], self._moves[index], self.to_move[index] = [0.0] * len(self.seats), [], False
            self._savers[index].mark()
            for event in driver.reset(self.seeds.next(index)):
                self._take(index, event, views, self.to_move, self._scores[index])
            if not driver.movers:
                raise Fault("has no player to move. Set `agents`, and clear the terminations, in reset.")
        return views

    def _checked(self, observations: object) -> Columns:
        assert isinstance(observations, dict)  # The seats' layouts have written them, and checked all else.
        for seat in self.seats:
            require_finite(seat.observations, observations[seat.name], f"for {seat.name}, ")
        return observations

    def _result(self, index: int) -> GameResult:
        length = self._lengths.item(index)
        return GameResult(index, self.game_number(index), self._scores[index], length, self._moves[index])

    def _take(self, index: int, event: Event, views: Columns, to_move: np.ndarray, scores: list[float]) -> float:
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
        scores[number] += reward
        return reward

    def _name(self, index: int | None) -> str:
        return "A game" if index is None else f"Game {index}"

    def _when(self, index: int | None, phase: str) -> str:
        return f"at move {self._lengths[index]}" if phase == "step" and index is not None else f"in its {phase}"

    def _save(self) -> State:
        kept = []
        for index, saver in enumerate(self._savers):
            self._watch.call = index, "state_dict"
            kept.append(saver.save())
        tables = [{"returns": each, "moves": moves} for each, moves in zip(self._scores, self._moves, strict=True)]
        return {"tables": copy.deepcopy(tables), "kept": kept, "to_move": self.to_move}

    def _load(self, state: State) -> dict[int, str]:
        self.to_move, reasons = np.array(state["to_move"]), {}
        for index, table in enumerate(copy.deepcopy(state["tables"])):
            self._scores[index], self._moves[index] = table["returns"], table["moves"]
            driver, kept = self._drivers[index], self._kept_in(state, index)
            if kept["whole"]:
                self._watch.call = index, "reset"
                driver.reset(self.seeds.of_episodes.item(index))
                driver.movers = np.flatnonzero(self.to_move[index]).tolist()
            replay = None if kept["whole"] else partial(self._replay, index)
            if reason := self._restore(index, self._savers[index], kept, replay):
                reasons[index] = reason
        return reasons

    def _kept_in(self, state: State, index: int) -> State:
        if "kept" in state:
            return state["kept"][index]
        if (own := state["own"][index]) is not None:  # An older snapshot.
            return only_own_state(self._drivers[index].game, own)
        names = self._savers[index].names
        return {"names": names, "layers": [{} for _ in names], "whole": False}

    def _replay(self, index: int) -> Replayed:
        if self._lengths[index] > MOST_LOGGED_MOVES:
            raise ReplayError(f"only {MOST_LOGGED_MOVES:,} moves are kept for a replay")
        driver, scores, orders = self._drivers[index], [0.0] * len(self.seats), self._replaying(index)
        views, to_move = tree_map(np.ndarray.copy, self._observations), self.to_move.copy()
        self._watch.call = index, "reset"
        events = driver.reset(self.seeds.of_episodes.item(index))
        for time, moves in enumerate((*copy.deepcopy(self._moves[index]), None)):
            for event in events:
                self._take(index, event, views, to_move, scores)
            self._repeat_orders(orders.get(time, ()), index)
            self._watch.call = index, "step"
            events = [] if moves is None else driver.step(moves)
        if driver.movers != np.flatnonzero(self.to_move[index]).tolist():
            raise ReplayError("a replay of its seed and moves left other players to move")
        return Replayed(tree_map(lambda leaf: leaf[[index]], views), scores == self._scores[index])

    def _to_stored(self, state: State) -> State:
        """Games are stored as one record for each table, and without their spaces."""
        for index, table in enumerate(state["own"]["tables"]):
            table |= {key: state[name].item(index) for name, key in _STORED_COUNTERS.items()}
            table["seed"] = self.seeds.of_envs[index]
        kept = {name: state[name] for name in ("observations", "episode_ids", "next_id")}
        return state["own"] | kept | self._measures_state() | self._saved_orders()

    def _from_stored(self, stored: State) -> State:
        ours, tables = self.observation_layout.empty(self.env_num), stored.get("tables")
        found, wanted = ([leaf.shape for leaf in tree_leaves(tree)] for tree in (stored["observations"], ours))
        if not tables or list(stored["observations"]) != list(ours) or found != wanted:
            raise CheckpointError(
                f"The snapshot does not hold {self.env_num} games with these seats and observations. Resume with the "
                "same game and env.collector_env_num, or start a new run."
            )
        columns = {name: [each[key] for each in tables] for name, key in (_STORED_COUNTERS | {"seeds": "seed"}).items()}
        unsaved = {"kind": self.kind, "seeded": True, "dynamic_seed": self.dynamic_seed, "steps": 0}
        return stored | columns | saved_spaces(self) | unsaved | {"own": stored}
