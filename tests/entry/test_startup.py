"""What a command leaves unimported, and the outlines that allow that."""

import ast
import importlib
import inspect
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.summary.writer.record_writer import RecordWriter

import ding_like
from ding_like.config import load_config, outlines
from ding_like.config.assemble import refuse_settings
from ding_like.config.classes import class_defaults
from ding_like.config.files.readers import read_file
from ding_like.config.files.shipped import default_configs, shipped_configs, summary_of
from ding_like.config.files.sources import open_source
from ding_like.config.tree import lookup
from ding_like.entry.cli import main
from ding_like.framework.tfrecord import framed
from ding_like.lazy import if_imported
from ding_like.utils import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY, ConfigError
from ding_like.utils.registry import Registry

ROOT = Path(ding_like.__file__).parents[1]
COMMANDS = """
import json, sys
from click.testing import CliRunner
from ding_like.entry.cli import main
results = [CliRunner().invoke(main, line.split()) for line in sys.argv[1:]]
print(json.dumps([[(each.exit_code, each.output) for each in results], list(sys.modules)]))
"""


def in_a_new_process(folder, *lines):
    """Return each command's status and output, and the modules that are loaded after the last."""
    done = subprocess.run([sys.executable, "-c", COMMANDS, *lines], cwd=folder, capture_output=True, check=True)
    return json.loads(done.stdout)


def matching(modules, pattern):
    return [name for name in modules if re.match(rf"({pattern})(\.|$)", name)]


def test_help_and_list_import_nothing_slow(tmp_path):
    lines = ["--help", "--version", "list", "data info --help", *(f"{name} --help" for name in main.commands)]
    results, modules = in_a_new_process(tmp_path, *lines)
    assert [status for status, _ in results] == [0] * len(lines)
    assert matching(modules, "torch|numpy|pydantic|gymnasium|ruamel|rich") == []


def test_a_refused_key_imports_no_torch(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.yaml").write_text("policy: {type: dqn}")
    (tmp_path / "theirs.py").write_text(
        "open('ran', 'a').write('x')\nmain_config = dict(env=dict(colector_env_num=2))\n"
        "create_config = dict(env=dict(type='cartpole'), policy=dict(type='dqn'))"
    )
    refusals = {
        "train cartpole_ppo policy.learn.clip_rato=0.1": "Did you mean 'policy.learn.clip_ratio'?",
        "train cartpole_ppo policy.learn.clip_ratio=-1": "policy.learn.clip_ratio should be greater than 0",
        "train cartpole_ppo policy.model.share_encodr=true": "Did you mean 'policy.model.share_encoder'?",
        "train cartpole_ppo policy.net_arch=[8]": "Did you mean 'policy.model.encoder_hidden_size_list'?",
        "train cartpole_ppo data.path=log.csv": "but PPOPolicy learns from an env",
        "train cartpole_ppo policy.type=pppo": "Did you mean 'ppo'?",
        "train cartpole_ppo sed=1 --seeds 0-1": "Did you mean 'seed'?",
        "train pendulum_cql policy.learn.num_actons=3": "Did you mean 'policy.learn.num_actions'?",
        "train sentiment_dpo policy.learn.bta=1": "Did you mean 'policy.learn.beta'?",
        "train theirs.py": "Did you mean 'env.collector_env_num'?",
        "resume run policy.nstp=3": "Did you mean 'policy.nstep'?",
        "show sac runtime.treads=1": "Did you mean 'runtime.threads'?",
        "sweep cartpole_dqn space.yaml max_env_stp=1": "Did you mean 'max_env_step'?",
    }
    results, modules = in_a_new_process(tmp_path, *refusals)
    for (status, output), message in zip(results, refusals.values(), strict=True):
        assert status == 1 and message in output
    assert matching(modules, "torch|gymnasium") == []
    assert (tmp_path / "ran").read_text() == "x"


def test_train_imports_only_what_it_uses(tmp_path):
    [(status, output)], modules = in_a_new_process(tmp_path, "train cartpole_ppo max_env_step=500 exp_name=run")
    assert status == 0, output
    libraries = r"sympy|torch\._dynamo|torch\._inductor|tensorboard\.summary|treevalue|rich|ray|cloudpickle|pandas"
    other_runs = r"agents|distributed|league\.\w+|llm|ope|data\.datasets|envs\.(games|(subprocess|vector)_manager)"
    assert matching(modules, rf"{libraries}|ding_like\.({other_runs})|dizoo") == []
    assert matching(modules, r"ding_like\.policy\.(offline|dqn|sac|a2c|r2d2)") == []
    assert matching(modules, r"ding_like\.(model\.template|config\.algorithms)\.(?!vac|ppo|on_policy)\w+") == []


def outline_of(registry, name, monkeypatch):
    kind = registry.get(name)
    monkeypatch.setattr(registry, "pending_path", lambda _: f"{kind.__module__}:{kind.__name__}")
    outline = outlines.resolve_outline(registry, name)
    assert outline is not kind
    return kind, outline


def stock(registry):
    return sorted(registry._stock)


@pytest.mark.parametrize("name", stock(POLICY_REGISTRY))
def test_a_policys_outline_agrees_with_it(name, monkeypatch):
    def facts(each):
        more = each.data_spec.sources, getattr(each, "for_discrete_actions", None)
        return each.__name__, each.Config, each.default_model, *more

    kind, outline = outline_of(POLICY_REGISTRY, name, monkeypatch)
    assert facts(outline) == facts(kind)


@pytest.mark.parametrize("name", stock(MODEL_REGISTRY))
def test_a_models_outline_has_its_keywords(name, monkeypatch):
    kind, outline = outline_of(MODEL_REGISTRY, name, monkeypatch)
    assert list(inspect.signature(outline).parameters) == list(inspect.signature(kind).parameters)


@pytest.mark.parametrize("name", stock(ENV_REGISTRY))
def test_an_envs_outline_has_its_defaults(name, monkeypatch):
    kind, outline = outline_of(ENV_REGISTRY, name, monkeypatch)
    assert class_defaults(outline) == class_defaults(kind)


def test_the_early_check_passes_every_shipped_config(tmp_path):
    check = """
import sys
from ding_like.config.assemble import refuse_settings
from ding_like.config.files.shipped import shipped_configs
from ding_like.config.files.sources import open_source
for name in shipped_configs():
    refuse_settings(open_source(name), [])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


def test_the_early_check_leaves_to_the_action_space_what_only_that_decides():
    given = open_source("cql")
    refuse_settings(given, discrete := ["policy.learn.double=false", "env.env_id=CartPole-v1"])
    assert given == open_source("cql")
    assert load_config("cql", discrete).policy.type == "discrete_cql"
    with pytest.raises(ConfigError, match=r"^Unknown key 'policy.learn.speed'"):
        refuse_settings(given, [*discrete, "policy.learn.speed=1"])


def test_a_summary_has_what_the_reader_finds():
    for path in (default_configs() | shipped_configs()).values():
        summary, cfg = summary_of(path), read_file(path)[0]
        for key in ("max_env_step", "max_train_iter", "env.env_id", "env.type", "policy.type", "policy.model.name"):
            text = summary.get(key)
            assert (float(text) if text and "max" in key else text) == lookup(cfg, tuple(key.split(".")), None), path


LAZY = [path for path in ROOT.glob("[d]*/**/__init__.py") if "lazy_exports(" in path.read_text()]


@pytest.mark.parametrize("path", LAZY, ids=lambda path: str(path.parent.relative_to(ROOT)))
def test_a_lazy_package_gives_each_of_its_names(path):
    package = importlib.import_module(".".join(path.parent.relative_to(ROOT).parts))
    [block] = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.If)]
    homes = {alias.name: node.module for node in block.body for alias in node.names}
    assert homes.keys() == set(package.__all__) - {"__version__"} <= set(dir(package))
    for name, home in homes.items():
        assert package.__getattr__(name) is getattr(importlib.import_module(home), name)
        assert name not in {file.stem for file in path.parent.iterdir()}
    assert not hasattr(package, "no_such_name")


def test_looking_for_a_class_imports_nothing():
    registry = Registry("thing", absent="no_such_module:Other", path="pathlib:Path")
    assert (registry.name_of(Path), registry.name_of(int)) == ("path", None)
    assert if_imported("pathlib", "Path") is Path
    assert not isinstance(ROOT, if_imported("no_such_module", "Path"))


def test_records_are_framed_as_tensorboard_frames_them():
    rng = np.random.default_rng(0)
    for size in (0, 1, *rng.integers(2, 500, 20)):
        RecordWriter(file := io.BytesIO()).write(data := rng.bytes(size))
        assert framed(data) == file.getvalue()
