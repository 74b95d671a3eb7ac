from pathlib import Path

import pytest
import torch

from ding_like.data import load_dataset
from ding_like.framework import OfflineRLContext, OnlineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.utils import PipelineError
from tests.framework.support import Watch, collecting, config, counters, crash_at, policy_for, result, run


def checkpoint(name):
    return torch.load(f"run/ckpt/{name}.pth.tar", weights_only=True)


def stamp_in(name):
    [value] = {value for weight in checkpoint(name)["model"].values() for value in weight.flatten().tolist()}
    return value


def stamping(policy):
    """Stands in for a learner: each iteration is one update, after which every weight equals `train_iter`."""

    def update(ctx):
        ctx.train_iter += 1
        ctx.env_step += 10
        for weight in policy.model.parameters():
            torch.nn.init.constant_(weight, ctx.train_iter)

    return update


def scoring(*scores):
    def score(ctx):
        ctx.eval_value = scores[ctx.total_step]

    return score


def test_the_best_of_negative_returns_is_kept():
    policy = policy_for(config())
    run(stamping(policy), scoring(-200, -150, -180), stock.CkptSaver(policy, "run"), max_step=3)
    assert (checkpoint("eval")["eval_value"], stamp_in("eval"), stamp_in("final")) == (-150, 2, 3)


@pytest.mark.parametrize("saver_first", [False, True])
def test_the_best_checkpoint_holds_the_weights_that_were_evaluated(saver_first):
    def set_difficulty(ctx):
        env.env_ref.length = (1, 5, 2)[ctx.total_step]

    cfg, env = config("policy.eval.evaluator.eval_freq=1"), counters()
    policy = policy_for(cfg)
    pipeline = [set_difficulty, stock.interaction_evaluator(cfg, policy.eval_mode, env), stamping(policy)]
    pipeline.insert(0 if saver_first else 3, stock.CkptSaver(policy, "run"))
    run(*pipeline, max_step=3)
    # The score of 5 came after one update. The second was made before the saver ran.
    assert stamp_in("eval") == 1
    assert [checkpoint("eval")[key] for key in ("eval_value", "train_iter", "env_step")] == [5, 1, 10]


def test_the_evaluation_at_the_end_counts_wherever_the_saver_stands():
    cfg = config()
    policy = policy_for(cfg)
    evaluator = stock.interaction_evaluator(cfg, policy.eval_mode, counters())
    run(stock.CkptSaver(policy, "run"), stock.final_ctx_saver("run"), evaluator, stamping(policy), max_step=3)
    assert (stamp_in("eval"), result()["last_eval_iter"]) == (3, 3)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_worse_score_after_a_resume_leaves_the_best_checkpoint(crashes):
    def go(scores, max_step, *overrides, also=()):
        ding_init(cfg := config(*overrides))
        policy = policy_for(cfg)
        run(*also, stamping(policy), scoring(*scores), stock.CkptSaver(policy, "run"), max_step=max_step)

    if crashes:  # The snapshot is then older than the checkpoint.
        with pytest.raises(ZeroDivisionError):
            go([100], 2, also=[crash_at(1)])
    else:
        go([100], 1)
    go([20, 20], 2, "runtime.resume=true")
    assert (checkpoint("eval")["eval_value"], stamp_in("final")) == (100, 2)


@pytest.mark.parametrize(
    ("folder", "keywords", "names"),
    [
        ("run", {}, ["final"]),
        ("run/ckpt", {"train_freq": 2}, ["final", "iteration_2", "iteration_4"]),
        ("run", {"train_freq": 3, "save_finish": False}, ["iteration_3"]),
    ],
)
def test_the_files_of_a_run_that_a_later_middleware_stops(folder, keywords, names):
    policy = policy_for(config())
    saver = stock.CkptSaver(policy, folder, **keywords)
    run(stamping(policy), saver, stock.termination_checker(max_train_iter=5), max_step=99)
    assert sorted(path.name for path in Path("run/ckpt").iterdir()) == [f"{name}.pth.tar" for name in names]


@pytest.mark.parametrize(
    ("limits", "reason", "iterations"),
    [
        ({"max_env_step": 30}, "max_env_step", 3),
        ({"max_env_step": 3.1e1}, "max_env_step", 4),
        ({"max_env_step": 30, "max_train_iter": 2}, "max_train_iter", 2),
    ],
)
@pytest.mark.parametrize("checker_first", [False, True])
def test_a_limit_fires_on_being_reached(limits, reason, iterations, checker_first):
    later = Watch(lambda ctx: task.finish)
    pipeline = [stamping(policy_for(config())), stock.termination_checker(**limits)]
    ctx = run(*pipeline[:: -1 if checker_first else 1], later, max_step=99)
    assert (ctx.stop_reason, ctx.train_iter) == (reason, iterations)
    assert later.seen == [False] * (iterations - 1) + [not checker_first]


def test_the_result_holds_the_counters_and_the_latest_score():
    def score(ctx):
        if ctx.total_step < 2:
            ctx.last_eval_value, ctx.last_eval_iter = (9, 4)[ctx.total_step], ctx.train_iter

    run(stock.final_ctx_saver("run"), stamping(policy_for(config())), score, max_step=3)
    counts = {"total_step": 2, "train_iter": 3, "last_eval_iter": 2, "env_step": 30, "env_episode": 0}
    assert result() == counts | {"eval_value": 4, "stop_reason": "max_step"}


def test_an_offline_result_counts_trained_steps():
    run(stock.final_ctx_saver("run"), ctx=OfflineRLContext(trained_env_step=64))
    assert (result()["trained_env_step"], "env_step" in result()) == (64, False)


def test_wrong_arguments_are_refused_when_built():
    cfg = config()
    with pytest.raises(PipelineError, match="the whole policy"):
        stock.CkptSaver(policy_for(cfg).learn_mode, "run")
    with pytest.raises(PipelineError, match="takes numbers"):
        stock.termination_checker(cfg)


@pytest.mark.parametrize("initialised", [False, True])
def test_an_earlier_runs_checkpoints_are_set_aside(initialised, caplog):
    for updates in (1, 2, 3):
        if initialised:  # The saver's folder is then outside the run's.
            ding_init(config("exp_name=elsewhere"))
        policy = policy_for(config())
        run(stamping(policy), stock.CkptSaver(policy, "run"), stock.CkptSaver(policy, "run"), max_step=updates)
    earlier = [torch.load(path, weights_only=True)["train_iter"] for path in Path("run").glob("ckpt_*/final.pth.tar")]
    assert (stamp_in("final"), sorted(earlier)) == (3, [1, 2])
    assert caplog.text.count("an earlier run's checkpoints") == 2


def test_a_second_run_of_one_task_keeps_its_own_checkpoints():
    policy = policy_for(config())
    with task.start(ctx=OnlineRLContext()):
        task.use(stamping(policy)).use(stock.CkptSaver(policy, "run")).run(1)
        task.run(1)
    assert [path.name for path in Path("run").iterdir()] == ["ckpt"]


def test_only_the_policy_that_was_evaluated_gets_a_best_checkpoint():
    cfg = config()
    scored, other = policy_for(cfg), policy_for(cfg)
    evaluator = stock.interaction_evaluator(cfg, scored.eval_mode, counters())
    run(evaluator, stock.CkptSaver(scored, "scored"), stock.CkptSaver(other, "other"))
    assert [str(path) for path in Path().glob("*/ckpt/eval.pth.tar")] == ["scored/ckpt/eval.pth.tar"]


def test_a_second_run_of_a_script_saves_its_dataset_in_its_own_folder():
    pytest.importorskip("h5py")
    for iterations in (1, 2):
        ding_init(cfg := config())
        saver = stock.offline_data_saver("run/expert.hdf5")
        run(*collecting(cfg, policy_for(cfg), counters({"length": 4})), saver, max_step=iterations)
    assert [len(load_dataset(Path(folder, "expert.hdf5"))) for folder in ("run", cfg.exp_name)] == [4, 8]
