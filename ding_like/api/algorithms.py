"""One class for each algorithm."""

from ding_like.api.agent import OfflineAgent, OnlineAgent


class A2C(OnlineAgent):
    algorithm = "a2c"


class C51(OnlineAgent):
    algorithm = "c51"


class DDPG(OnlineAgent):
    algorithm = "ddpg"


class DQN(OnlineAgent):
    algorithm = "dqn"


class DiscreteSAC(OnlineAgent):
    algorithm = "discrete_sac"


class IMPALA(OnlineAgent):
    algorithm = "impala"


class IQN(OnlineAgent):
    algorithm = "iqn"


class PPO(OnlineAgent):
    algorithm = "ppo"


class QRDQN(OnlineAgent):
    algorithm = "qrdqn"


class R2D2(OnlineAgent):
    algorithm = "r2d2"


class Rainbow(OnlineAgent):
    algorithm = "rainbow"


class RecurrentPPO(OnlineAgent):
    algorithm = "recurrent_ppo"


class SAC(OnlineAgent):
    algorithm = "sac"


class TD3(OnlineAgent):
    algorithm = "td3"


class BC(OfflineAgent):
    algorithm = "bc"


class CQL(OfflineAgent):
    algorithm = "cql"


class DiscreteBC(OfflineAgent):
    algorithm = "discrete_bc"


class DiscreteCQL(OfflineAgent):
    algorithm = "discrete_cql"


class DMIL(OfflineAgent):
    algorithm = "dmil"


class DOGE(OfflineAgent):
    algorithm = "doge"


class H2O(OfflineAgent):
    algorithm = "h2o"


class IQL(OfflineAgent):
    algorithm = "iql"


class MOPP(OfflineAgent):
    algorithm = "mopp"


class TD3BC(OfflineAgent):
    algorithm = "td3_bc"
