"""The built-in middleware. Import them with `from ding_like.framework import middleware as mw`.

| Job | Middleware, in the usual order |
|---|---|
| Evaluate | `interaction_evaluator` |
| Collect | `eps_greedy_handler`, then `StepCollector` or `EpisodeCollector` |
| Learn off-policy | `data_pusher`, `OffPolicyLearner` |
| Learn on-policy | `gae_estimator`, `multistep_trainer` |
| Learn from a dataset | `offline_data_fetcher`, `trainer` |
| Stop, save and log | `termination_checker`, `CkptSaver`, `online_logger` or `offline_logger`, `final_ctx_saver` |

Each takes its settings from the `cfg` that you give it. Its `reads`, `writes` and `clears` name attributes of the
context. Among those, `replay` means the rows in the replay buffer.
"""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.framework.middleware.advantage import gae_estimator
    from ding_like.framework.middleware.battle import BattleCollector, battle_evaluator, trajectories_of
    from ding_like.framework.middleware.collecting import Collection, Collector, episode_record
    from ding_like.framework.middleware.collector import EpisodeCollector, StepCollector
    from ding_like.framework.middleware.curriculum import env_scheduler
    from ding_like.framework.middleware.evaluating import Evaluator
    from ding_like.framework.middleware.evaluator import interaction_evaluator
    from ding_like.framework.middleware.exchangers import ContextExchanger, ModelExchanger
    from ding_like.framework.middleware.exploration import eps_greedy_handler, eps_greedy_masker
    from ding_like.framework.middleware.generated import model_rollouts, simulator_rollouts
    from ding_like.framework.middleware.hindsight import HERLearner, her_data_enhancer
    from ding_like.framework.middleware.learner import OffPolicyLearner, multistep_trainer, trainer
    from ding_like.framework.middleware.logger import offline_logger, online_logger
    from ding_like.framework.middleware.offline import offline_data_fetcher, offline_data_saver
    from ding_like.framework.middleware.ope import fqe_evaluator, holdout_evaluator, model_based_evaluator
    from ding_like.framework.middleware.replay import (
        buffer_saver,
        data_pusher,
        nstep_reward_enhancer,
        offpolicy_data_fetcher,
    )
    from ding_like.framework.middleware.rewards import reward_estimator
    from ding_like.framework.middleware.saver import CkptSaver, final_ctx_saver
    from ding_like.framework.middleware.termination import termination_checker
    from ding_like.framework.middleware.wandb_rows import wandb_logger
    from ding_like.rollout import Evaluation
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "BattleCollector",
    "CkptSaver",
    "Collection",
    "Collector",
    "ContextExchanger",
    "EpisodeCollector",
    "Evaluation",
    "Evaluator",
    "HERLearner",
    "ModelExchanger",
    "OffPolicyLearner",
    "StepCollector",
    "battle_evaluator",
    "buffer_saver",
    "data_pusher",
    "env_scheduler",
    "episode_record",
    "eps_greedy_handler",
    "eps_greedy_masker",
    "final_ctx_saver",
    "fqe_evaluator",
    "gae_estimator",
    "her_data_enhancer",
    "holdout_evaluator",
    "interaction_evaluator",
    "model_based_evaluator",
    "model_rollouts",
    "multistep_trainer",
    "nstep_reward_enhancer",
    "offline_data_fetcher",
    "offline_data_saver",
    "offline_logger",
    "offpolicy_data_fetcher",
    "online_logger",
    "reward_estimator",
    "simulator_rollouts",
    "termination_checker",
    "trainer",
    "trajectories_of",
    "wandb_logger",
]
