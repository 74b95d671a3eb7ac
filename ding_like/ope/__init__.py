"""Off-policy evaluation: estimate a policy's value from logged data.

An estimate is the mean discounted sum of rewards from the first steps of the logged episodes. Both methods, `fqe` and
`mb_ope`, evaluate the deterministic action. They take Box and Discrete actions, need rewards, and cannot evaluate a
recurrent policy.

An estimate is determined by its seed, and changes neither the policy nor the global random generators. A fit of 1,000
updates or more is compiled if there is a C compiler, except in a run with `runtime.executor=eager`.

## Continuous logs

A plant's log begins wherever logging happened to start, so its first row is not special. For such data the estimate is
the mean over all logged states: the value of handing control to the policy at a random moment.

Data is treated this way if it has fewer than 30 episodes, and one of these holds:

- The episodes are one log that only gaps divide.
- No episode terminates, and they average over 1,000 steps.

A single episode that terminates within the discount's horizon is still valued from its start.

## Picking an offline run's best checkpoint

`ope.method` chooses the evaluator, which sets `ctx.eval_value`. The checkpoint with the highest value is
`ckpt/eval.pth.tar`.

| `ope.method` | Middleware | Value |
|---|---|---|
| `env` | `interaction_evaluator` | The mean return in the env |
| `fqe` | `fqe_evaluator` | The estimate |
| `model_based` | `model_based_evaluator` | The estimate. The model is learned only once |
| `holdout` | `holdout_evaluator` | Minus the action error on the episodes of `data.holdout` |
| `none` | | Nothing is evaluated |

The default, `auto`, uses the env if there is one, else `fqe` if the data has rewards, else `holdout` if episodes are
held out. The action error is the mean squared error, or the share of wrong discrete actions.

The evaluators that use data run every `policy.eval.evaluator.eval_freq` updates, and at the end. They skip the
untrained policy, because one overestimate could make it the best for the whole run. They ignore `env.stop_value`, do
not affect training, and resume exactly.

In `metrics.jsonl`, the value is the `episode_return_mean` of an `eval` row. An `ope` row holds the diagnostics. For BC
with `holdout`, these include the held-out `nll`.

Unless you set its `updates`, an estimator takes at most twice as many updates as the policy does between two
evaluations. FQE also stops at 2,500, unless its horizon needs more, and takes at least one update for each step of the
horizon.

## Evaluating MOPP

MOPP plans each action, here without its previous plan, which is slow. Its defaults for `fqe.max_rows`,
`model_based.eval_size` and `model_based.episode_steps` are therefore smaller.
"""

from ding_like.model.dynamics import GaussianDynamics
from ding_like.ope.estimate import Estimate
from ding_like.ope.fitted_q import fqe
from ding_like.ope.model_based import mb_ope

__all__ = ["Estimate", "GaussianDynamics", "fqe", "mb_ope"]
