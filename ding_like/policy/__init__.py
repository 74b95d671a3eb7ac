"""One file per algorithm."""

from ding_like.policy.base import Policy
from ding_like.policy.dqn import DQNPolicy
from ding_like.policy.ppo import PPOPolicy
from ding_like.policy.sac import SACPolicy

__all__ = ["DQNPolicy", "PPOPolicy", "Policy", "SACPolicy"]
