"""Fine-tuning language models with DPO, IPO, PPO and GRPO.

| Term | Meaning |
|---|---|
| Policy | The model that trains |
| Baseline | The reference model: a frozen copy of the policy as it was before training |
| Scorer | What rates an answer: a `Scorer`, or a function from a list of texts to a list of finite numbers |
| Target | A frozen model that replies to the policy in a stress test |
| Problem | The object that holds these four, such as an `HFProblem` |
| Tree, or `Graph` | One episode. Each `Node` is one of the policy's texts, and sibling nodes answer the same context |

States and actions need not be text. To train on something else, extend `Problem` and `Environment`. To add a loss,
extend `Algorithm`. Only `HFProblem` and `ClassifierScorer` need transformers.

**Training in a pipeline.** The middleware adds evaluation, logs, checkpoints and exact resuming. In this example, a
middleware of your own changes the rewards before the update:

```python
import torch

from ding_like import llm
from ding_like.config import load_config
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework import middleware as mw


def prefer_one_line(ctx):
    for graph in ctx.graphs:
        for node in graph.children:
            node.reward -= 0.05 * len(node.action.splitlines())


cfg = load_config("sentiment_grpo", ["exp_name=runs/task"])
ding_init(cfg)  # Uses the config's folder, seed and `runtime`.
scorer = llm.ClassifierScorer(cfg.env.scorer)
problem = llm.HFProblem(
    cfg.policy.model.name, scorer, lora={"r": 8}, sampling=llm.Sampling(6),
    target_sampling=llm.Sampling(0), combined_weight=1, response_weight=0, ppl_weight=0,
)
environment = llm.ASTEnvironment(problem, ["The film was"], tree_width=4, tree_depth=1)
optimizer = torch.optim.Adam(problem.parameters(), lr=5e-4)
with task.start(ctx=OnlineRLContext()):
    algorithm = llm.GRPO(problem)
    task.use(llm.prompt_evaluator(problem, ["The concert was"], every=50))
    task.use(llm.PretrainedSaver(problem, cfg.exp_name))
    task.use(llm.TreeCollector(environment, episodes=1, seed=cfg.seed))
    task.use(prefer_one_line)
    task.use(llm.LanguageLearner(algorithm, optimizer, seed=cfg.seed))
    task.use(mw.online_logger())
    task.use(mw.termination_checker(max_train_iter=1))
    task.run()
```

**Runs from a config.** These rules apply to `ding-like train` with a language model:

- `max_env_step` counts nodes. The run ends after the rollout that reaches the limit.
- The last level of a rollout may have at most a million nodes.
- Training is never compiled. It uses all cores unless you set `runtime.threads`.
- Your own middleware can take parameters named `cfg`, `problem`, `algorithm` and `optimizer`.
- Setting `env.target`, `env.reply_tokens`, `env.ppl_weight` or `env.response_weight` asks for a stress test. The other
  keys under `env` then default to the values of `ASTProblem` and `ASTEnvironment`.
- The held-out prompts are listed in `prompt_split.json`, so they stay held out if the file grows or is sorted. A prompt
  is held out together with all its pairs.
- Prompts in `env.eval_prompts` that are also training prompts are not scored, unless the file has no others.
- `ding-like eval RUN` scores the best model on the held-out prompts, and shows the baseline under `start`. Add
  `env.eval_prompts=FILE` to score all of another file. Control characters in the texts are printed as escapes.
- The state for resuming holds only the trained weights, the value head and the optimiser. A resume is exact as long as
  the models that the config names have not changed.
- If you resume with another scorer, reward or evaluation prompts, the best checkpoint is scored again.
"""

from ding_like.llm.contracts import Algorithm, Environment, Graph, Node, Problem, Scorer, ValueFunctionProblem
from ding_like.llm.evaluation import evaluate_prompts, pair_evaluator, prompt_evaluator
from ding_like.llm.files import read_pairs, read_prompts
from ding_like.llm.harness import Harness
from ding_like.llm.hf.problem import HFProblem
from ding_like.llm.hf.sampling import Sampling
from ding_like.llm.hf.scorer import ClassifierScorer
from ding_like.llm.middleware import LanguageLearner, PairFetcher, TreeCollector
from ding_like.llm.policy_gradient import GRPO, PPO, TokenBatch, TokenStep
from ding_like.llm.preference import DPO, IPO, DPOBatch, DPOStep
from ding_like.llm.saver import PretrainedSaver
from ding_like.llm.stress_testing import ASTEnvironment, ASTProblem

__all__ = [
    "DPO",
    "GRPO",
    "IPO",
    "PPO",
    "ASTEnvironment",
    "ASTProblem",
    "Algorithm",
    "ClassifierScorer",
    "DPOBatch",
    "DPOStep",
    "Environment",
    "Graph",
    "HFProblem",
    "Harness",
    "LanguageLearner",
    "Node",
    "PairFetcher",
    "PretrainedSaver",
    "Problem",
    "Sampling",
    "Scorer",
    "TokenBatch",
    "TokenStep",
    "TreeCollector",
    "ValueFunctionProblem",
    "evaluate_prompts",
    "pair_evaluator",
    "prompt_evaluator",
    "read_pairs",
    "read_prompts",
]
