"""Collecting from games between several players, and evaluating in them."""

import time
from collections.abc import Sequence

from ding_like.config.schema import LeagueConfig
from ding_like.config.tree import CompleteConfig
from ding_like.envs.core.step import Episode
from ding_like.envs.games.manager import GameManager
from ding_like.executor import Executor
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.experiment import write_in_run
from ding_like.framework.middleware.arguments import (
    EnvMiddleware,
    Envs,
    PolicyOrView,
    note_env,
    policy_of,
    require_config,
    steps_per_sample,
    use_threads,
)
from ding_like.framework.middleware.collecting import IDS_PER_MANAGER, Collection, Collector, episode_record
from ding_like.framework.middleware.collector import warms_up_at_random
from ding_like.framework.middleware.evaluator import interaction_evaluator
from ding_like.framework.middleware.tracking import pending_in, track_later, track_now
from ding_like.league.league import LEARNER, League
from ding_like.league.match import play_match
from ding_like.league.padding import Padding
from ding_like.league.players import PlayerLike, PolicyPlayer, as_player, kwargs_for, separate_noise
from ding_like.league.recorder import Ending, Recorder
from ding_like.league.referee import Referee
from ding_like.league.seating import FixedSeating, Seating, read_teams
from ding_like.policy.base import Policy
from ding_like.rollout import Evaluation
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.files import write_json
from ding_like.utils.streams import derive_seed, random_stream

_SECONDS_PER_TABLE = 30


def _require_games(user: object, env: object, role: str) -> GameManager:
    if not isinstance(env, GameManager):
        raise PipelineError(
            f"{type(user).__name__} takes a GameManager, but was given a {type(env).__name__}. Use "
            f"create_game_manager(cfg.env, '{role}'), or GameManager([make_game])."
        )
    return env


def _track_the_rest(ctx: OnlineRLContext) -> None:
    track_now(ctx)
    pending = pending_in(ctx)
    for policy, rows in pending.withheld.items():
        track_later(ctx, policy, rows)
        track_now(ctx, Batch.of(rows))
    pending.withheld = {}


class BattleCollector(EnvMiddleware, Collector):
    """Collects rollouts from games with several players.

    It plays until each policy that trains has at least its `collect.n_sample` transitions. A policy makes one forward
    pass in each step, for all its seats together. A move whose outcome is not yet known is held back for the next
    rollout.

    `ctx.trajectories` gets the transitions of the first policy that trains, with a `seat` column. Use `trajectories_of`
    for the other policies. `ding_like.league` has examples.

    Args:
        players: A `League`, or a list with one player for each seat. A player is a policy's `collect_mode` (which
            trains), its `eval_mode` (which only plays), `"random"`, or a function from an observation to an action.
        random_collect_size: The number of env steps at the start in which the training policies act at random.
    """

    env: GameManager
    policy: Policy
    writes = (*Collector.writes, "battle")
    state = ("policies", "env", "seating", "recorder", "warm_up_noise")

    def __init__(
        self,
        cfg: CompleteConfig,
        players: League | Sequence[PlayerLike],
        env: GameManager,
        random_collect_size: int = 0,
    ) -> None:
        require_config(self, cfg)
        self.env = _require_games(self, env, "collector")
        env.measure(env.info_keys or cfg.env.get("info_keys"))
        if not env.seeded:
            env.seed(derive_seed(cfg.seed, "collector", "envs"))
        self.league = players if isinstance(players, League) else None
        if isinstance(players, League):
            players.sit(env.seats)
            self.seating: Seating = players
        else:
            self.seating = FixedSeating(players, env.seats, random_stream(cfg.seed, "collector", "players"))
        self.acting = {number: each for number, each in self.seating.players.items() if isinstance(each, PolicyPlayer)}
        self.learners = {number: player for number, player in self.acting.items() if player.records}
        if not self.learners:
            raise PipelineError("No player records, so there is nothing to collect. Seat a policy's collect_mode.")
        self.policies = list(dict.fromkeys(player.policy for player in self.acting.values()))
        self.policy = next(iter(self.learners.values())).policy
        for policy in self.policies:
            policy_of(self, policy, "collect_mode", cfg).acts_eagerly = self.league is not None or env.turn_based
        for player in self.acting.values():
            if player.policy.acts_eagerly or player.kwargs is None:  # Else `explore` is compiled as it stands.
                player.padding = Padding(player.policy)
        for player in self.learners.values():
            note_env(player.policy, env, "collector")
        separate_noise(self.policies)
        use_threads(cfg, self.policy)
        needs_eps = any(player.kwargs is not None and player.policy.epsilon_greedy for player in self.acting.values())
        self.reads = ("collect_kwargs",) if needs_eps else ()
        self.wanted = {number: _transitions_wanted(player.policy) for number, player in self.learners.items()}
        self.recorder = Recorder(Referee(env, self.seating), cfg.env.max_eval_episode_steps)
        self.warm_up, self.warm_up_noise = int(random_collect_size), random_stream(cfg.seed, "collector", "warm_up")
        self.at_random = [player for player in self.learners.values() if warms_up_at_random(player.policy, cfg)]

    def on_start(self, ctx: OnlineRLContext) -> None:
        self.first_id, self._table_due = self.claim_env(ctx) * IDS_PER_MANAGER, 0.0
        spaces = [(each.policy.observations.space, each.policy.actions.space) for each in self.learners.values()]
        if spaces.count(spaces[0]) == len(spaces):  # A dataset needs them, to hold actions in the game's units.
            ctx._run.spaces = spaces[0]

    def collect(self, ctx: OnlineRLContext) -> Collection:
        self.env.launch()
        _track_the_rest(ctx)  # What an earlier collector gathered, before this one replaces it.
        for player in self.acting.values():
            if player.kwargs is not None:  # A greedy player's schedules may belong to another run.
                player.policy.set_env_step(ctx.env_step)
                player.kwargs = kwargs_for(player.policy, ctx.collect_kwargs)
        for player in self.at_random:
            player.warm_up_noise = self.warm_up_noise if ctx.env_step < self.warm_up else None
        if self.league is not None:
            seated = set(self.recorder.referee.lineups.ravel().tolist())
            if self.league.prepare(ctx.train_iter, self.acting[LEARNER].kwargs or {}, seated):
                ctx.info_for_logging |= {"elo": self.league.elo, "pool_size": len(self.league.snapshots)}
                if time.monotonic() >= self._table_due:  # It grows with the square of the pool.
                    self._write_table(ctx)
        batches, endings, env_steps = self.recorder.collect(self.wanted, ctx.train_iter)
        for number, batch in batches.items():
            if (player := self.learners[number]).warm_up_noise is None:
                batch.arrays.update(player.policy.postprocess_rollout(batch.arrays["obs"]))
            batch.arrays["env_data_id"] += self.first_id
        pending = pending_in(ctx)
        pending.battle = {self.learners[number].policy: batch for number, batch in batches.items()}
        pending.withheld = {policy: batch for policy, batch in pending.battle.items() if policy is not self.policy}
        return Collection(env_steps, [self._report(ctx, ending) for ending in endings], pending.battle[self.policy])

    def _report(self, ctx: OnlineRLContext, ending: Ending) -> dict[str, float]:
        """Tell the league of a game's result, and return it as an episode of the first recording policy."""
        made, lineup, result = ending
        if self.league is not None:
            self.league.report(lineup, result.returns)
        first = next(iter(self.learners))
        seats = [seat for seat, number in enumerate(lineup) if number == first]
        mean_return = sum(result.returns[seat] for seat in seats) / len(seats)
        return episode_record(ctx.env_step + made, mean_return, result.length, result.measures_of(seats))

    def _write_table(self, ctx: OnlineRLContext) -> None:
        self._table_due = time.monotonic() + _SECONDS_PER_TABLE
        if self.league is not None and ctx._run.experiment is not None:
            table = self.league.table()
            write_in_run(ctx._run.experiment.folder / "league.json", lambda path: write_json(path, table, indent=1))

    def on_iteration_end(self, ctx: OnlineRLContext) -> None:
        _track_the_rest(ctx)

    def on_finish(self, ctx: OnlineRLContext) -> None:
        self._write_table(ctx)


def _transitions_wanted(policy: Policy) -> int:
    if policy.settings.collect.n_episode is not None:
        raise PipelineError("BattleCollector counts transitions. Set policy.collect.n_episode to null.")
    return policy.settings.collect.n_sample * steps_per_sample(policy)


class trajectories_of(Middleware):
    """Puts one policy's transitions from the `BattleCollector` in `ctx.trajectories`, for its learner."""

    role = Role.COLLECTOR
    reads = ("battle",)
    writes = ("trajectories", "trajectory_end_idx")

    def __init__(self, policy: PolicyOrView) -> None:
        self.policy = policy_of(self, policy, "collect_mode")

    def __call__(self, ctx: OnlineRLContext) -> None:
        pending = pending_in(ctx)
        if self.policy not in pending.battle:
            raise PipelineError("trajectories_of was given a policy that records in no seat of the BattleCollector.")
        # Each policy's normalisers see its rows once, in whatever order the policies take their turns.
        if pending.latest is not None:
            (earlier, rows), pending.latest = pending.latest, None
            pending.withheld[earlier] = rows if ctx.trajectories is None else ctx.trajectories
        ctx.trajectories, ctx.trajectory_end_idx = pending.battle[self.policy], []
        if pending.withheld.pop(self.policy, None) is not None:
            track_later(ctx, self.policy, ctx.trajectories)


class battle_evaluator(interaction_evaluator):
    """Evaluates a policy in games against `opponent`, taking each seat in turn.

    `opponent` takes the same forms as a side of `play_match`, and defaults to `league.evaluate_against`. The policy
    must fit every seat. The schedule and the results are those of `interaction_evaluator`.
    """

    env: GameManager

    def __init__(
        self, cfg: CompleteConfig, policy: PolicyOrView, env: GameManager, opponent: PlayerLike | None = None
    ) -> None:
        super().__init__(cfg, policy, env)
        league = LeagueConfig(**(cfg.get("league") or {}))
        self.opponent, self.teams = league.evaluate_against if opponent is None else opponent, league.teams
        read_teams(self.teams, env.seats)
        as_player(self.opponent, "The opponent", random_stream(self.seed, "evaluator", "unused"))  # Fails early.

    def _connect(self, cfg: CompleteConfig, env: Envs) -> GameManager:
        env = _require_games(self, env, "evaluator")
        env.measure(env.info_keys or cfg.env.get("info_keys"))
        PolicyPlayer("The policy", self.policy, None).sit_everywhere(env.seats)
        note_env(self.policy, env, "evaluator")
        use_threads(cfg, self.policy)
        return env

    def _play(self, executor: Executor | None) -> Evaluation:
        ours = PolicyPlayer("The policy", self.policy, None)
        ours.padding = None if executor is None else Padding(self.policy, executor)
        match = play_match(
            ours, self.opponent, self.env, self.episodes, seed=self.seed, teams=self.teams, step_cap=self.step_cap
        )
        games = zip(
            match.returns.tolist(), match.lengths.tolist(), match.seats.tolist(), match.scores.tolist(), strict=True
        )
        episodes = [Episode(0, total, length, {"seat": seat, "score": score}) for total, length, seat, score in games]
        return Evaluation(list(map(Episode.with_measures, episodes, match.measures)), match.cut_games)
