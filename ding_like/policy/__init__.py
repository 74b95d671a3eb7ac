"""One file per algorithm."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.policy.a2c import A2CPolicy
    from ding_like.policy.base import Policy
    from ding_like.policy.c51 import C51Policy
    from ding_like.policy.ddpg import DDPGPolicy
    from ding_like.policy.discrete_sac import DiscreteSACPolicy
    from ding_like.policy.dqn import DQNPolicy
    from ding_like.policy.impala import IMPALAPolicy
    from ding_like.policy.iqn import IQNPolicy
    from ding_like.policy.offline.bc import BCPolicy, DiscreteBCPolicy
    from ding_like.policy.offline.cql import CQLPolicy, DiscreteCQLPolicy
    from ding_like.policy.offline.dmil import DMILPolicy
    from ding_like.policy.offline.doge import DOGEPolicy
    from ding_like.policy.offline.h2o import H2OPolicy
    from ding_like.policy.offline.iql import IQLPolicy
    from ding_like.policy.offline.mopp import MOPPPolicy
    from ding_like.policy.offline.td3_bc import TD3BCPolicy
    from ding_like.policy.ppo import PPOPolicy
    from ding_like.policy.qrdqn import QRDQNPolicy
    from ding_like.policy.r2d2 import R2D2Policy
    from ding_like.policy.rainbow import RainbowDQNPolicy
    from ding_like.policy.recurrent_ppo import RecurrentPPOPolicy
    from ding_like.policy.sac import SACPolicy
    from ding_like.policy.td3 import TD3Policy
    from ding_like.utils.data_spec import DataSpec
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "A2CPolicy",
    "BCPolicy",
    "C51Policy",
    "CQLPolicy",
    "DDPGPolicy",
    "DMILPolicy",
    "DOGEPolicy",
    "DQNPolicy",
    "DataSpec",
    "DiscreteBCPolicy",
    "DiscreteCQLPolicy",
    "DiscreteSACPolicy",
    "H2OPolicy",
    "IMPALAPolicy",
    "IQLPolicy",
    "IQNPolicy",
    "MOPPPolicy",
    "PPOPolicy",
    "Policy",
    "QRDQNPolicy",
    "R2D2Policy",
    "RainbowDQNPolicy",
    "RecurrentPPOPolicy",
    "SACPolicy",
    "TD3BCPolicy",
    "TD3Policy",
]
