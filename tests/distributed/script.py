"""A pipeline as a DI-engine user writes it. Its first argument picks a variation."""

import json
import sys
from pathlib import Path

import torch

from ding_like.config import compile_config
from ding_like.envs import create_env_manager
from ding_like.framework import Middleware, OnlineRLContext, Role, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.policy import PPOPolicy
from tests.distributed.parts import Crash, Ledger
from tests.entry.support import TINY_PPO

variation = sys.argv[1]
cfg = compile_config(TINY_PPO, overrides=["max_env_step=128", "policy.eval.evaluator.eval_freq=3", *sys.argv[2:]])
ding_init(cfg)
teacher, heard = torch.nn.Linear(1, 1), []


def shape(ctx):
    ctx.keep("visits")
    ctx.visits = getattr(ctx, "visits", 0) + 1
    ctx.who = torch.full((len(ctx.trajectories),), task.router.node_id)
    ctx.info_for_logging.update(node=task.router.node_id, visits=ctx.visits, level=ctx.level, bias=teacher.bias.item())
    task.emit("collected", task.router.node_id, labels=sorted(task.labels))


class Teach(Middleware):
    role = Role.LEARNER

    def __call__(self, ctx):
        ctx.level += 1
        teacher.bias.data.fill_(ctx.level)
        ctx.info_for_logging["who"] = str(ctx.who.tolist())
        ctx.info_for_logging["grade"] = getattr(ctx, "grade", "none")
        task.emit("taught", ctx.level, only_remote=True)


def grade(ctx):
    ctx.keep("grade")
    ctx.grade = "passed"


def undeclared_trainer(ctx):
    policy.learn_mode.forward(policy.collect_mode.get_train_sample(ctx.trajectories))


with task.start(ctx=OnlineRLContext()):
    policy = PPOPolicy(cfg.policy)
    task.ctx.level = 0
    task.ctx.keep("level")
    teacher.bias.data.fill_(0)
    if variation == "guarded":
        task.add_role({0: Role.LEARNER, 1: Role.EVALUATOR}.get(task.router.node_id, Role.COLLECTOR))
        task.use(mw.ContextExchanger(skip_n_iter=1))
    task.use(mw.ModelExchanger(teacher))
    task.on("collected", lambda node, labels: heard.append((node, labels)))
    task.on("taught", lambda level: Path(f"taught{task.router.node_id}").write_text(str(level)))
    if variation != "guarded" or task.has_role(Role.EVALUATOR):
        task.use(mw.interaction_evaluator(cfg, policy.eval_mode, create_env_manager(cfg.env, "evaluator")))
        task.use(grade)
    if variation != "guarded" or task.has_role(Role.COLLECTOR):
        envs = create_env_manager(cfg.env, "collector")
        envs.seed(7)  # The same on every node.
        task.use(mw.StepCollector(cfg, policy.collect_mode, envs))
        task.use(undeclared_trainer if variation == "untrained" else shape)
    task.use(Ledger(cfg))
    task.use(Teach())
    if variation == "crash":
        task.use(Crash([0], 64))
    task.use(mw.gae_estimator(cfg, policy.collect_mode))
    task.use(mw.multistep_trainer(policy.learn_mode))
    task.use(mw.CkptSaver(policy, cfg.exp_name))
    task.use(mw.online_logger())
    task.use(mw.termination_checker())
    task.use(mw.final_ctx_saver(cfg.exp_name))
    task.run()

with Path("after.jsonl").open("a") as file:
    file.write(json.dumps({"heard": heard, "is_active": task.router.is_active}) + "\n")
