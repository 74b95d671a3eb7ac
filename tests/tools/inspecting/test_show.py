import re
from pathlib import Path

import pytest

from ding_like import recipes
from ding_like.config import load_config
from ding_like.config.files.saving import to_plain
from ding_like.framework.declarations import VoidMiddleware, declared, name_of
from ding_like.framework.experiment import Experiment
from tests.entry.support import files_of, invoke, refused, succeed, write_config
from tests.processes import python

PARTS = "tests.tools.inspecting.parts"


def stages_in(text):
    """Return by stage its middleware, role and keys."""
    stages = {}
    for block in re.sub(r"\n# {5,}", " ", text.partition("# The pipeline")[2]).split("\n#\n")[1:]:
        head, *rows = (line[1:].strip() for line in block.splitlines())
        name, middleware = head.split(": ")
        stages[name] = {"middleware": middleware} | dict(row.split(maxsplit=1) for row in rows)
    return stages


def comment_on(key, text):
    return re.search(rf"^[ #-]*{key}:.*? # (.*)$", re.sub(r"\n {40}#", "", text), re.MULTILINE)[1]


@pytest.mark.parametrize(
    "arguments",
    [
        ["cartpole_dqn", "exp_name=no", "policy.model.activation=nn.LeakyReLU(0.2)", "env.stop_value=.inf"],
        ["cartpole_ppo", 'exp_name="a: #b ü"', f"middleware=[{{use: '{PARTS}:bonus', after: collector}}]"],
        ["bitflip_her"],
        ["pendulum_h2o"],
        ["matrix_game_selfplay"],
        ["sentiment_grpo"],
        ["sac"],
        ["discrete_bc"],
        ["h2o"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_the_output_loads_as_the_same_config_and_nothing_is_written(arguments):
    text = succeed("show", *arguments)
    assert list(Path().iterdir()) == [] and Experiment.current is None
    Path("shown.yaml").write_text(text, encoding="utf-8")
    assert to_plain(load_config("shown.yaml")) == to_plain(load_config(arguments[0], arguments[1:]))
    assert list(stages_in(text))[-1] == "result" and max(map(len, text.splitlines())) <= 120


def test_each_key_stands_beside_its_own_meaning():
    text = succeed("show", "cartpole_dqn", "policy.learn.learning_rate.end=0")
    assert comment_on("snapshot_seconds", text).startswith("Seconds between snapshots")
    assert comment_on("discount_factor", text).startswith("The discount")  # DQN changes only the default.
    assert comment_on("start", text) == "The first value."
    assert comment_on("context", text).endswith("One of fork, spawn, forkserver or null.")
    assert "    # dueling: true " in text and comment_on("dueling", text).startswith("Separate heads")
    bare = [line for line in re.sub(r"\n {40}#", " #", text).splitlines() if line and "#" not in line]
    assert bare == []


def test_a_users_own_keys_have_their_own_meanings_and_no_stock_ones():
    text = succeed(
        "show", write_config(), f"policy.type={PARTS}:Patient", f"policy.model={{type: '{PARTS}:Wider', channels: 2}}"
    )
    assert comment_on("patience", text) == "Updates to wait, at most."
    assert comment_on("haste", text) == "A share of the waiting."
    assert "  nstep: 4 " in text and comment_on("nstep", text).startswith("Steps of reward")
    assert "    # dueling: false " in text and "    channels: 2\n" in text  # BoardVAC's `channels` is another.


def shown_and_built(*arguments):
    shown, built = stages_in(succeed("show", *arguments)), {}
    with recipes.open_run(load_config(arguments[0], [*arguments[1:], "runtime.executor=eager"])) as pipeline:
        for name, middleware, *_ in pipeline.stages:
            keys = {what: ", ".join(declared(middleware, what)) for what in ("reads", "writes", "clears")}
            if not isinstance(middleware, VoidMiddleware):
                built[name] = {"middleware": name_of(middleware)} | {
                    what: text.replace("|", " or ") for what, text in keys.items() if text
                }
    for stage in shown.values():
        stage.pop("role")
    return list(shown.items()), list(built.items())


@pytest.mark.parametrize("name", ["mountaincar_rnd", "matrix_game_selfplay", "iql"])
def test_the_pipeline_is_the_one_that_train_builds(name):
    settings = []
    if name == "iql":
        rows = (f"{row},{row / 10},{row},{row + 1},1\n" for row in range(8))
        Path("log.csv").write_text("obs,action,reward,next_obs,terminated\n" + "".join(rows))
        settings = ["data.path=log.csv"]
        assert stages_in(succeed("show", name)) == stages_in(succeed("show", name, *settings))  # The placeholder's.
    shown, built = shown_and_built(name, *settings)
    assert shown == built and len(shown) >= 7


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["env.prompts=prompts.txt", "env.scorer=tests.llm.tiny:goodness"],
        ["env.prompts=prompts.txt", "env.scorer=tests.llm.tiny:goodness", "env.holdout=0"],
        ["data.path=pairs.jsonl"],
    ],
)
def test_a_language_models_pipeline_is_the_one_that_train_builds(settings):
    from tests.llm import tiny

    Path("prompts.txt").write_text("it\nso\n")
    Path("pairs.jsonl").write_text(
        "".join(f'{{"prompt": "{x}", "chosen": " good", "rejected": " bad"}}\n' for x in "ab")
    )
    common = [f"policy.model.name={tiny.saved('base')}", "max_train_iter=3", "runtime.threads=1"]
    common += ["policy.collect.max_new_tokens=2", "env.reply_tokens=2"]
    shown, built = shown_and_built("dpo", *common, *settings)
    assert shown == built and len(shown) >= 7


def test_a_users_middleware_shows_its_place_role_and_keys():
    entries = [
        {"use": f"{PARTS}:bonus", "after": "collector"},
        {"use": f"{PARTS}:Audit", "after": "fetcher", "name": "each"},
        {"use": f"{PARTS}:Audit"},
    ]
    text = succeed("show", write_config(middleware=entries))
    stages = stages_in(text)
    assert list(stages)[2:9] == ["collector", "bonus", "pusher", "fetcher", "each", "learner", "Audit"]
    assert stages["bonus"] == {"middleware": "bonus", "role": "collector, by its place"}
    assert stages["each"]["role"] == "learner, which runs it for each batch"
    assert stages["Audit"] == {"middleware": "Audit", "role": "evaluator", "reads": "train_data", "writes": "audit"}
    assert "building" not in text


def test_a_language_models_middleware_is_placed_without_being_built():
    result = invoke("show", "sentiment_dpo", f"middleware=[{{use: '{PARTS}:Audit', before: LanguageLearner}}]")
    stages = stages_in(result.stdout)
    assert list(stages)[3:6] == ["schedule", "Audit", "learner"] and stages["Audit"]["writes"] == "audit"
    assert "building" not in result.output


def test_a_wrong_order_is_refused_after_the_config_is_shown():
    result = invoke("show", write_config(middleware=[{"use": f"{PARTS}:Audit", "before": "collector"}]))
    assert result.exit_code == 1 and "Audit reads 'train_data'" in result.stderr
    assert "before: collector" in result.stdout and Experiment.current is None


def test_a_run_is_shown_and_left_as_it_is():
    succeed("train", write_config(), "runtime.executor=eager")
    before = files_of("run")
    assert "max_env_step: 64 " in succeed("show", "run", "runtime.resume=true") and files_of("run") == before


def test_a_wrong_key_is_refused_with_a_hint():
    assert "policy.discount_factor" in refused("show", "cartpole_dqn", "policy.gamma=0.9")


def test_the_commands_are_found_without_importing_torch():
    python("-c", "import sys, ding_like.entry.commands.inspecting; assert 'torch' not in sys.modules", fresh=True)
