"""Games whose every transition is known beforehand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from ding_like.config import load_config
from ding_like.framework import OnlineRLContext
from ding_like.framework.middleware import BattleCollector
from ding_like.utils import POLICY_REGISTRY


class Spaces:
    """A view is (the seat, the time)."""

    def observation_space(self, agent):
        return spaces.Box(0, 1000, (2,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.possible_agents.index(agent), self.time], np.float32)


class Scripted(Spaces, AECEnv):
    """`script` has, for each step, who moves, what each seat is paid, and whether the mover then leaves."""

    def __init__(self, script, seats=2, ending="terminations"):
        super().__init__()
        self.script, self.ending, self.possible_agents = script, ending, [f"p{seat}" for seat in range(seats)]

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        for name in ("rewards", "_cumulative_rewards", "terminations", "truncations"):
            setattr(self, name, dict.fromkeys(self.agents, 0))
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[self.script[0][0]]

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        _, paid, leaves = self.script[self.time]
        self.time += 1
        self._cumulative_rewards[agent], self.terminations[agent] = 0, leaves
        self.rewards = {each: paid[self.possible_agents.index(each)] for each in self.agents}
        if self.time == len(self.script):
            setattr(self, self.ending, dict.fromkeys(self.agents, True))
        else:
            self.agent_selection = self.possible_agents[self.script[self.time][0]]
        self._accumulate_rewards()
        self._deads_step_first()


def first_mover_wins():
    """Both move, and then the first player's move wins."""
    return Scripted([(0, (0, 0), False), (1, (0, 0), False), (0, (1, -1), False)])


class Lives(Spaces, ParallelEnv):
    """Seat i plays `lives[i]` steps, each of which pays it i and a tenth of its action. The longest are truncated."""

    def __init__(self, lives=(3, 3, 3)):
        self.lives, self.possible_agents = lives, [f"p{seat}" for seat in range(len(lives))]

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return {agent: self.observe(agent) for agent in self.agents}, self.infos(self.agents)

    def infos(self, agents):
        return {agent: {} for agent in agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        seats = {agent: self.possible_agents.index(agent) for agent in actions}
        over = self.time == max(self.lives)
        left = {agent: self.time == self.lives[seat] and not over for agent, seat in seats.items()}
        self.agents = [agent for agent in actions if not (left[agent] or over)]
        rewards = {agent: seat + 0.1 * float(np.sum(actions[agent])) for agent, seat in seats.items()}
        views = {agent: self.observe(agent) for agent in actions}
        return views, rewards, left, dict.fromkeys(actions, over), self.infos(actions)


class MaskedByInfo(Lives):
    def infos(self, agents):
        return {agent: {"action_mask": np.eye(2, dtype=np.int8)[self.time % 2]} for agent in agents}

    def step(self, actions):
        assert set(actions.values()) == {self.time % 2}
        return super().step(actions)


class Uneven(Lives):
    """The second seat has other spaces."""

    def __init__(self):
        super().__init__((2, 2))

    def action_space(self, agent):
        return spaces.Discrete(2, start=5) if agent == "p0" else spaces.Box(10, 20, (1,), np.float32)


class Unseeded(Lives):
    def observe(self, agent):
        return np.random.default_rng().random(2, np.float32)


class SavesItself(Unseeded):
    def state_dict(self):
        return {"time": self.time, "agents": self.agents}

    def load_state_dict(self, state):
        vars(self).update(state)


def config(*overrides, kind="ppo", actions=2, n_sample=4):
    model = {"obs_shape": 2, "action_shape": actions, "encoder_hidden_size_list": [8]}
    policy = {"type": kind, "model": model, "collect": {"n_sample": n_sample}}
    return load_config({"version": 1, "policy": policy, "runtime": {"executor": "eager", "progress": False}}, overrides)


def policy_of(cfg):
    return POLICY_REGISTRY.get(cfg.policy.type)(cfg.policy)


def started(cfg, players, games, **options):
    collector = BattleCollector(cfg, players, games, **options)
    collector.on_start(OnlineRLContext())
    return collector


def collect(collector, **values):
    collector(ctx := OnlineRLContext(**values))
    return ctx
