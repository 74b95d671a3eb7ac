"""A learner, and the pool of opponents that it trains against."""

import bisect
import copy
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ding_like.config.schema import LeagueConfig
from ding_like.config.tree import CompleteConfig
from ding_like.envs.games.drivers import Seat
from ding_like.executor import Executor
from ding_like.executor.spare import SpareExecutor
from ding_like.league.players import PolicyPlayer, as_player
from ding_like.league.ratings import Standings, score_of
from ding_like.league.seating import Seating, lineup_of, read_teams, team_returns
from ding_like.league.shared_policy import SharedPolicy, can_share
from ding_like.policy.base import Policy
from ding_like.policy.optim import Optimizer
from ding_like.policy.parts import attributes, is_all_stock, own_attributes, put
from ding_like.policy.probing import read_in_acting
from ding_like.policy.views import CollectView
from ding_like.utils.copying import copy_model
from ding_like.utils.errors import ConfigError
from ding_like.utils.interval import is_due
from ding_like.utils.state import State
from ding_like.utils.streams import random_stream
from ding_like.utils.torch_internals import submodules

LEARNER = 0
_LEAST_WEIGHT = 0.01
"""Under `hardest`, so that a beaten opponent is still met, and forgetting shows."""


class League(Seating):
    """Chooses the opponents of a policy in self-play, and keeps their Elo ratings.

    Give it to a `BattleCollector` in place of a list of players. The policy that trains is called the *learner*.

    **Who plays.** In a `self_share` of the games, the learner plays every seat. In the other games it takes each team
    in turn, and every other team draws its own opponent. One player controls a whole team, and a team's return is the
    mean over its seats. With `opponents="hardest"`, a frozen opponent is drawn with the weight 0.01 + (1 - s)², where s
    is the learner's recent score against it.

    **The pool.** Every `snapshot_freq` updates, a frozen copy of the learner joins the pool. The first copy is the
    policy that the run starts with. A copy holds only the networks needed for acting, and explores as the learner did
    at the time. When the pool exceeds `max_snapshots`, the copy whose neighbours are closest in age is dropped once its
    games have ended. The first and the newest copy are always kept.

    **Ratings.** After a game, the learner is rated against each other team, and the higher return wins. The first
    copy's rating is fixed at 1000. With each new copy, an `info` row in the logs records `elo` and `pool_size`. The
    result of `table()` is then written to `league.json`, at most every 30 seconds, and again when the run ends.

    **Resuming** restores the pool. `league.scripted` and `league.teams` cannot change on a resume.

    Args:
        cfg: The run's config, whose `league` section has the settings.
        policy: The learner's `collect_mode`. It must fit the spaces of every seat.
    """

    def __init__(self, cfg: CompleteConfig, policy: CollectView) -> None:
        if not isinstance(policy, CollectView):
            raise ConfigError(f"League takes policy.collect_mode, but was given a {type(policy).__name__}.")
        self.settings, self.policy = LeagueConfig(**(cfg.get("league") or {})), policy.policy
        self._rng = random_stream(cfg.seed, "collector", "league")
        self.players = {LEARNER: PolicyPlayer("learner", self.policy, {}, records=True)}
        self.standings = Standings("learner", self.settings.elo_k)
        # Scripted players count down from the learner's number, and frozen opponents up.
        self._scripted = list(range(-1, -1 - len(set(self.settings.scripted)), -1))
        for number, name in zip(self._scripted, dict.fromkeys(self.settings.scripted), strict=True):
            self.players[number] = as_player(name, name, self._rng)
            self.standings.enter(name)
        self._pool: list[int] = []
        self._frozen_at, self._rotation = 0, 0
        self._cumulative: list[float] = []
        self._shared: SharedPolicy | None = None
        self._spare = SpareExecutor()

    @property
    def elo(self) -> float:
        """The learner's rating. That of the first frozen opponent stays at 1000."""
        return self.standings.elo["learner"]

    @property
    def snapshots(self) -> dict[str, Policy | None]:
        """The frozen opponents of the pool by name, oldest first."""
        return {self.players[number].name: self.players[number].policy for number in self._pool}

    def table(self) -> dict[str, Any]:
        """Return the ratings and the results so far.

        `elo` maps each player's name to its rating. `payoff[a][b]` has a's `wins`, `draws` and `losses` against b. A
        frozen opponent's row covers the games that the learner played between the previous copy and this one.
        """
        payoff = {
            name: {other: dict(zip(("wins", "draws", "losses"), counts, strict=True)) for other, counts in row.items()}
            for name, row in self.standings.payoff.items()
        }
        return {"elo": dict(self.standings.elo), "payoff": payoff}

    # What the collector calls.

    def sit(self, seats: Sequence[Seat]) -> None:
        """Read the teams, and check that the learner fits every seat. The collector calls this once."""
        self.teams = read_teams(self.settings.teams, seats)
        self.players[LEARNER].sit_everywhere(seats)

    def most_seats(self, number: int) -> int:
        """Return the most seats that the learner may play in one game."""
        sizes = [len(team) for team in self.teams]
        return sum(sizes) if self.settings.self_share else max(sizes)

    def prepare(self, train_iter: int, kwargs: Mapping[str, Any], seated: Collection[int]) -> bool:
        """Before a rollout, freeze a copy of the learner if one is due. Return whether a copy was made.

        Args:
            train_iter: The number of updates so far.
            kwargs: The arguments that the copy explores with, such as `eps`.
            seated: The players in unfinished games. They are kept until those games end.
        """
        if due := not self._pool or is_due(train_iter, self._frozen_at, self.settings.snapshot_freq):
            number, self._frozen_at = max(self.players) + 1, train_iter
            self.players[number] = PolicyPlayer(f"snapshot_{train_iter}", self._frozen_learner(), kwargs)
            self.standings.enter_frozen(self.players[number].name)
            self._pool.append(number)
        while len(self._pool) > self.settings.max_snapshots:
            gaps = [after - before for before, after in zip(self._pool, self._pool[2:], strict=False)]
            del self._pool[1 + gaps.index(min(gaps))]
        for number in [each for each in self.players if each > LEARNER and each not in (*self._pool, *seated)]:
            self.standings.remove(self.players.pop(number).name)
        self._cumulative = list(itertools.accumulate(map(self._weight, self._pool)))
        if self.policy.executor.traces:
            self._share_compiled_policy()
        return due

    def _share_compiled_policy(self) -> None:
        frozen = [each for number, each in self.players.items() if number > LEARNER and isinstance(each, PolicyPlayer)]
        if self._shared is None:
            if not can_share(frozen[0].policy):
                return
            self._shared = SharedPolicy(frozen[0].policy, self._spare.like(self.policy.executor))
        self._shared.refresh([player.policy for player in frozen])
        for player in frozen:
            player.padding = self._shared

    def _frozen_learner(self) -> Policy:
        """Copy the learner without what only learning needs, which is three quarters of a policy's memory."""
        replaced: dict[int, Any] = {id(self.policy.executor): Executor(), id(self.policy.act_noise): self._rng}
        for name, part in self.policy.named_children():
            if isinstance(part, Optimizer) or (name == "target_model" and name not in read_in_acting(self.policy)):
                replaced[id(part)] = None
        return copy_model(self.policy, replaced).requires_grad_(False)

    def _weight(self, number: int) -> float:
        if self.settings.opponents == "hardest":  # Prioritised fictitious self-play (Vinyals et al., 2019).
            return _LEAST_WEIGHT + (1 - self.standings.recent[self.players[number].name]) ** 2
        return float(self.settings.opponents == "uniform" or number == self._pool[-1])

    def lineup(self, env: int, game: int) -> list[int]:
        """Choose the players of a new game. Return a player's number for each seat, where 0 is the learner."""
        count = len(self.teams)
        if count == 1 or self._rng.random() < self.settings.self_share:
            return lineup_of(self.teams, [LEARNER] * count)
        ours, self._rotation = self._rotation, (self._rotation + 1) % count
        return lineup_of(self.teams, [LEARNER if team == ours else self._opponent() for team in range(count)])

    def _opponent(self) -> int:
        if self._scripted and self._rng.random() < self.settings.scripted_share:
            return self._scripted[int(self._rng.random() * len(self._scripted))]
        return self._pool[bisect.bisect_right(self._cumulative, self._rng.random() * self._cumulative[-1])]

    def report(self, lineup: Sequence[int], returns: Sequence[float]) -> None:
        """Rate a finished game: the learner's team against each other one, by their mean returns."""
        if not any(lineup):
            return
        sides, totals = [lineup[team[0]] for team in self.teams], team_returns(self.teams, returns)
        ours = totals[sides.index(LEARNER)]
        for number, theirs in zip(sides, totals, strict=True):
            if number != LEARNER:
                self.standings.record(self.players[number].name, score_of(ours, theirs), number == self._pool[0])

    def state_dict(self) -> State:
        """Return the pool, the ratings and the random state, for resuming."""
        frozen = {
            number: {
                "name": player.name,
                "kwargs": player.kwargs,
                "policy": dict(player.policy.state_dict()),
                "attributes": _plain_state(player.policy),
            }
            for number, player in self.players.items()
            if number > LEARNER and isinstance(player, PolicyPlayer)
        }
        return {
            "frozen": frozen,
            "pool": self._pool,
            "members": self._members(),
            "standings": self.standings.state_dict(),
            "taken_at": self._frozen_at,
            "rotation": self._rotation,
            "rng": self._rng.bit_generator.state,
            "executor": self._spare.state_dict(),
        }

    def _members(self) -> dict[str, Any]:
        return {"league.scripted": self.settings.scripted, "league.teams": self.settings.teams}

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        for key, now in self._members().items():
            if state["members"][key] != now:
                raise ConfigError(
                    f"The run began with {key}={state['members'][key]}, and its games under way depend on that. "
                    "Leave it as it was, or start a new run from this one with init_from=RUN."
                )
        self.players = {number: player for number, player in self.players.items() if number <= LEARNER}
        for number, saved in state["frozen"].items():
            self.players[number] = player = PolicyPlayer(saved["name"], self._frozen_learner(), saved["kwargs"])
            player.policy.load_state_dict(saved["policy"])
            put(player.policy, saved.get("attributes", {}))
        self.standings.load_state_dict(copy.deepcopy(state["standings"]))
        self._pool, self._frozen_at, self._rotation = list(state["pool"]), state["taken_at"], state["rotation"]
        self._rng.bit_generator.state, self._shared = state["rng"], None
        self._spare.load_state_dict(state.get("executor"))


def _plain_state(policy: Policy) -> dict[str, Any]:
    """Return a frozen policy's attributes outside its `state_dict`. The learner's may have changed since."""
    return {} if is_all_stock(policy) else attributes(policy, {*own_attributes(policy), *submodules(policy)})[0]
