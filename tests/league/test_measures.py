import numpy as np

from ding_like.envs import GameManager
from ding_like.framework import OnlineRLContext
from ding_like.framework.middleware import battle_evaluator
from tests.league.games import Lives, collect, config, policy_of, started


class Costly(Lives):
    """Seat 0 plays two steps and seat 1 three. Each costs the time, and seat 1 ten more."""

    def __init__(self):
        super().__init__((2, 3))

    def infos(self, agents):
        return {agent: {"cost": self.time + 10 * (agent == "p1")} for agent in agents}


def test_each_seat_has_its_own_columns_and_measures():
    cfg = config("env.info_keys.cost=sum", "env.n_evaluator_episode=2", n_sample=6)
    policy = policy_of(cfg)
    ctx = collect(started(cfg, ["random", policy.collect_mode], GameManager([Costly])))
    assert ctx.trajectories.cost.tolist() == [11, 12, 13] * 2
    assert [episode["cost"] for episode in ctx.finished_episodes] == [36, 36]
    battle_evaluator(cfg, policy.eval_mode, GameManager([Costly]), "random")(ctx := OnlineRLContext())
    assert ctx.eval_output["measures"] == {"cost": [3, 36]}


def test_a_game_goes_on_counting_after_a_snapshot():
    first, second = GameManager([Costly]), GameManager([Costly])
    actions = {"p0": np.zeros(1, np.int64), "p1": np.zeros(1, np.int64)}
    for games in (first, second):
        games.measure({"cost": "sum"})
        games.launch()
    first.advance(actions), first.advance(actions)
    second.load_state_dict(first.state_dict())
    assert second.advance(actions).episodes[0].measures == [{"cost": 3}, {"cost": 36}]
