"""The package as a user gets it: from a wheel or a git URL, run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from ding_like.executor.c.toolchain import find_compiler
from tests.paths import ROOT

PIP = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, **options):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_trains(tmp_path, origin):
    source = tmp_path / "source"
    for folder in ("ding_like", "dizoo", "configs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *PIP, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            run("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"

    # The new venv borrows this one's dependencies. An editable install of ours does not show through a .pth file.
    venv.create(tmp_path / "venv", symlinks=True)
    python, (packages,) = tmp_path / "venv/bin/python", (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-m", "pip", "install", *PIP, "--ignore-installed", "--no-compile", requirement)
    shutil.rmtree(source)

    imported = run(python, "-W", "error", "-c", "import ding_like.framework.middleware, dizoo; print(dizoo.__file__)")
    assert imported.stdout.startswith(str(packages)) and not imported.stderr
    assert (packages / "ding_like/configs/defaults/ppo.yaml").is_file() and (packages / "ding_like/py.typed").is_file()
    settings = ("max_env_step=500", "runtime.executor=compiled")  # Which needs the package's C files.
    trained = run(tmp_path / "venv/bin/ding-like", "train", "cartpole_ppo", *settings)
    assert "eagerly" not in trained.stderr or find_compiler() is None
    assert json.loads(Path("runs/cartpole_ppo_seed0/result.json").read_text())["env_step"] == 500
