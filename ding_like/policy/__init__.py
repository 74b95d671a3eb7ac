"""One file per algorithm."""

from ding_like.policy.a2c import A2CPolicy
from ding_like.policy.base import Policy
from ding_like.policy.c51 import C51Policy
from ding_like.policy.ddpg import DDPGPolicy
from ding_like.policy.discrete_sac import DiscreteSACPolicy
from ding_like.policy.dqn import DQNPolicy
from ding_like.policy.impala import IMPALAPolicy
from ding_like.policy.iqn import IQNPolicy
from ding_like.policy.ppo import PPOPolicy
from ding_like.policy.qrdqn import QRDQNPolicy
from ding_like.policy.r2d2 import R2D2Policy
from ding_like.policy.rainbow import RainbowDQNPolicy
from ding_like.policy.recurrent_ppo import RecurrentPPOPolicy
from ding_like.policy.sac import SACPolicy
from ding_like.policy.td3 import TD3Policy

__all__ = [
    "A2CPolicy",
    "C51Policy",
    "DDPGPolicy",
    "DQNPolicy",
    "DiscreteSACPolicy",
    "IMPALAPolicy",
    "IQNPolicy",
    "PPOPolicy",
    "Policy",
    "QRDQNPolicy",
    "R2D2Policy",
    "RainbowDQNPolicy",
    "RecurrentPPOPolicy",
    "SACPolicy",
    "TD3Policy",
]
