"""The algorithms, one class each, and `Policy`, the base class for your own.

An agent such as `ding_like.PPO` builds its policy for you, as `agent.policy`. Build one yourself for your own pipeline
or training loop. Each algorithm's source file names its paper and shows its whole loss. This page first gives the rules
that all algorithms share. In shapes, B is the batch size and A the number of actions.

## What the network receives

Observations reach the network as float32, with a leading batch axis.

| Observation space | The network receives | `obs_shape` |
|---|---|---|
| Box | The values. A scalar arrives as [B, 1] | The shape; one number for a vector |
| Image: a uint8 Box up to 255, with 2 or more axes | The values / 255, in the env's order of axes | The shape |
| Discrete(n) | One-hot, counted from the space's `start` | n |
| MultiDiscrete | One-hot for each entry, concatenated | The sum of `nvec` |
| MultiBinary | 0 and 1 | The shape |
| Dict or Tuple, also nested | A dict of the above. A Tuple's keys are `"0"`, `"1"`, ... | A dict of shapes |

`policy.model.obs_shape` and `action_shape` come from the env unless you set them. Set `obs_shape` to the total size to
receive any observation as one flat vector, in the order of the space. If `obs_shape` gives a single number the shape
`()`, that number arrives as [B].

## How actions reach the env

| Action space | The policy returns, and the buffer stores | The env receives |
|---|---|---|
| Discrete(n) | An index from 0 | The index plus the space's `start` |
| MultiDiscrete, MultiBinary | Indices from 0, [B, entries] | The same, in the space's dtype and shape |
| Box | Values from -1 to 1, [B, A] | The values rescaled to the bounds and clipped, in the space's dtype and shape |

- The entries of a MultiDiscrete or MultiBinary action are sampled independently. `action_shape` lists the number of
  choices of each entry, which is 2 for a bit. `logit` holds the logits of all entries side by side.
- PPO's samples may lie outside [-1, 1]. A dimension of a Box that lacks a bound is not rescaled.
- Every algorithm respects action masks, and bootstraps from the final observation after a time limit.

## Your own model

Pass an `nn.Module` as `model=`, or name its class in the config as `policy.model.type: my_module:MyNet`. A named class
is built as `MyNet(obs_shape=..., action_shape=..., **other_keys)`. The entry of each algorithm below says what its
model must return. A value may have shape [B] or [B, 1]. `sigma` is a standard deviation, not its logarithm, with shape
[B, A] or [A].

- **Checks.** Before training, the policy tries the model. A wrong output shape, a `sigma` that is not positive or an
  in-place change to the input raises an error.
- **Modes.** The model is in training mode during updates, and in evaluation mode otherwise. With dropout or batch norm,
  PPO's first probability ratio is therefore not 1.
- **Frozen layers** stay in evaluation mode, so they keep their batch statistics and apply no dropout. A submodule is
  frozen if it has no trainable weights, if the model calls it under `torch.no_grad()`, or if you called `eval()` on
  that submodule and not on the whole model.
- **Trained parameters** are those that are trainable when the policy is built. You may freeze and unfreeze them later.
  Adding or replacing a parameter later, or unfreezing any other, raises an error.
- **Target networks** are copied when the policy is built, so load pretrained weights before that, or through
  `policy.learn_mode.load_state_dict`. The copy shares the model's locks and open files. Any other attribute that cannot
  be copied raises an error.
- **Loading.** A checkpoint file is enough to rebuild a built-in model with plain arguments, or a registered model that
  the config names. A run's folder can also rebuild a model that is named by its import path. For any other model, call
  `ding_like.load_policy(path, model=MyNet(...))`.

## Normalisation

| Key under `policy` | Effect |
|---|---|
| `obs_norm` | Each number of a Box, except in images, becomes `(x - mean) / std`, clipped to ±10 |
| `reward_norm` | Rewards are divided by the standard deviation of the discounted return, and not centred or clipped |
| `learn.value_norm` | The critic of PPO or A2C predicts returns divided by their standard deviation |

The replay buffer and the logs hold raw observations and rewards. The running statistics cover all training data, never
change during evaluation, and are saved in checkpoints and snapshots.

- A standard deviation is taken as 1 until the value has varied. The divisors of rewards and returns are at least a
  tenth of the absolute mean, so that nearly constant returns do not become huge.
- PPO updates the observation statistics only after it has learned from a rollout.
- With a replay buffer, each transition enters the statistics once, when the first `data_pusher` stores it. So the
  statistics include any reward shaping that comes before that.
- If your script fills the buffer without `data_pusher`, the statistics read the transitions from the context instead.
  They do so at the next update by a built-in learner, or else at the end of the iteration.
- RND, HER or your own middleware may change rewards after a batch is sampled. `reward_norm` then takes its statistics
  from the sampled batches, and treats their rows as consecutive steps.
"""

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
    from ding_like.policy.views import CollectView, EvalView, LearnView
    from ding_like.utils.data_spec import DataSpec
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "A2CPolicy",
    "BCPolicy",
    "C51Policy",
    "CQLPolicy",
    "CollectView",
    "DDPGPolicy",
    "DMILPolicy",
    "DOGEPolicy",
    "DQNPolicy",
    "DataSpec",
    "DiscreteBCPolicy",
    "DiscreteCQLPolicy",
    "DiscreteSACPolicy",
    "EvalView",
    "H2OPolicy",
    "IMPALAPolicy",
    "IQLPolicy",
    "IQNPolicy",
    "LearnView",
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
