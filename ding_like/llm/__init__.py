"""Training a language model, or anything that acts in sequences, from scored trees of rollouts.

Only building an `HFProblem` or a `ClassifierScorer` imports transformers.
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
