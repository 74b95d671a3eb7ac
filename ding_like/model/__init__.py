"""The built-in networks and encoders.

A network is an encoder, which turns an observation into features, followed by heads for actions and values. Each
network's constructor begins with `(obs_shape, action_shape)`. Its other arguments are the keys under `policy.model`,
which the config reference explains one by one. In the shapes below, B is the batch size and A the number of actions or
of action dimensions.

**Layer sizes**

| Key under `policy.model` | Sets | Algorithms |
|---|---|---|
| `encoder_hidden_size_list` | The default encoder's dense layers | All but MOPP |
| `actor_hidden_size_list`, `critic_hidden_size_list` | The hidden layers after the encoder | Those with an actor |
| `head_hidden_size_list` | The hidden layers after the encoder | DQN and its relatives |
| `share_encoder` | Whether the actor and the critic use one encoder | PPO, A2C, IMPALA |
| `initial_std` | The initial standard deviation of actions, scaled to [-1, 1] | Those with a Gaussian actor |

**Replacing the encoder**

`policy.model.encoder`, or an agent's `encoder=`, replaces the default `Encoder` and its dense layers in any algorithm.
It can be a built-in name, `module:Class`, a class, a function that builds a module, or a module.

- The actor and each critic get their own encoder, unless `share_encoder` is on. So does the extra network of IQL and
  DOGE. If you pass a module, each of them is a copy that starts from its weights.
- With `policy.obs_norm`, the encoder receives standardised observations.
- A feature extractor of Stable-Baselines3 receives images with their channels first, as it does there.

**Loading a run that has your encoder**

The run's folder records a class by its import path, and a module in a file `encoder-*.pt` beside `config.yaml`. So
`eval`, `resume`, `export`, `init_from` and `load_policy` need only the folder, as long as your classes can be imported.

Pass the encoder again if a script or a notebook defined its class, or if you have a checkpoint without its folder.
Use `encoder=` with `ding_like.load` and `load_policy`, or `policy.model.encoder=module:Class` on the command line.

**Subclassing a built-in network**

Name your subclass as `policy.model.type=module:Class`. If it passes `**kwargs` to its base class, it receives the
shapes and the kind of action from the env, and accepts all the keys above.
"""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.model.encoder import Encoder
    from ding_like.model.named_encoders import CNNEncoder, ImpalaEncoder, MLPEncoder, WindowEncoder
    from ding_like.model.template.board import BoardVAC
    from ding_like.model.template.planning import MOPPModel
    from ding_like.model.template.q_learning import C51DQN, DQN, IQN, QRDQN, RainbowDQN
    from ding_like.model.template.qac import QAC, ContinuousQAC, DiscreteQAC
    from ding_like.model.template.recurrent import DRQN, RecurrentVAC
    from ding_like.model.template.vac import VAC
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "C51DQN",
    "DQN",
    "DRQN",
    "IQN",
    "QAC",
    "QRDQN",
    "VAC",
    "BoardVAC",
    "CNNEncoder",
    "ContinuousQAC",
    "DiscreteQAC",
    "Encoder",
    "ImpalaEncoder",
    "MLPEncoder",
    "MOPPModel",
    "RainbowDQN",
    "RecurrentVAC",
    "WindowEncoder",
]
