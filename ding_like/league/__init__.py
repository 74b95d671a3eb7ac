"""Self-play: a league of opponents, matches between players, and Elo ratings.

A *seat* is one of a PettingZoo game's `possible_agents`. `GameManager`, in `ding_like.envs`, explains how games are
named and how their moves become transitions.

**Self-play in a pipeline of your own.** Give a `League` to the `BattleCollector`:

```python
from ding_like.config import load_config
from ding_like.envs import create_game_manager
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as mw
from ding_like.league import League, play_match
from ding_like.policy import PPOPolicy

cfg = load_config("three_player_nim_selfplay")
with task.start(ctx=OnlineRLContext()):
    policy = PPOPolicy(cfg.policy)
    league = League(cfg, policy.collect_mode)
    games = create_game_manager(cfg.env, "collector")
    eval_games = create_game_manager(cfg.env, "evaluator")
    task.use(mw.battle_evaluator(cfg, policy.eval_mode, eval_games))
    task.use(mw.BattleCollector(cfg, league, games))
    task.use(mw.gae_estimator(cfg, policy.collect_mode))
    task.use(mw.multistep_trainer(policy.learn_mode))
    task.run(max_step=3)

print(league.elo, list(league.snapshots), league.table())
games = create_game_manager(cfg.env, "evaluator")
print(play_match(policy.eval_mode, "random", games, 90).summary())
```

In a run from a config, your own middleware gets the league if it has a parameter named `league`.

**A separate policy for each seat.** Give the collector a list of players in place of the league. The seats may then
have different spaces. The updates of both policies add to `ctx.train_iter`.

```python
with task.start(ctx=OnlineRLContext()):
    first, second = PPOPolicy(cfg.policy), PPOPolicy(cfg.policy)
    players = [first.collect_mode, second.collect_mode, "random"]
    games = create_game_manager(cfg.env, "collector")
    task.use(mw.BattleCollector(cfg, players, games))
    for policy in (first, second):
        task.use(mw.trajectories_of(policy))
        task.use(mw.gae_estimator(cfg, policy.collect_mode))
        task.use(mw.multistep_trainer(policy.learn_mode))
    task.run(max_step=2)
```

**Scripted players.** A scripted player is a function from one observation to the game's action.

- If the function has a parameter `rng`, it gets a NumPy generator. For an exact resume, draw only from that generator
  and keep no state.
- A move outside the action space or the mask is an error.
- If the game keeps its mask outside the observation, the function gets `{"observation": ..., "action_mask": ...}`.
  A policy from `load_policy` takes the same form.
- `dizoo.games` has `minimax` for tic-tac-toe and `win_or_block` for Connect Four.

**Compiled runs.** The number of moves in a batch changes at each step, so batches are padded to one of two sizes. All
frozen opponents share one compiled step. Acting stays eager in these cases:

- The network is large or convolutional, so compiling would not be faster.
- The policy has an `explore` or `act_inputs` method of your own.
- An opponent differs from the first one in more than its weights.
"""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.compat.battle_collector import BattleSampleSerialCollector, ISerialCollector
    from ding_like.league.league import League
    from ding_like.league.match import MatchResult, play_match
    from ding_like.league.ratings import elo_update
    from ding_like.utils.registry import SERIAL_COLLECTOR_REGISTRY
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "SERIAL_COLLECTOR_REGISTRY",
    "BattleSampleSerialCollector",
    "ISerialCollector",
    "League",
    "MatchResult",
    "elo_update",
    "play_match",
]
