"""Every shipped config, entry script and docs page, from a wheel: `python benchmarks/installed.py [PATTERN...]`.

A pattern picks by name, as in `cartpole_dqn`, 'pendulum_*', dizoo.examples.ppo or 'docs/tutorials/*'. `--list` prints
the names. The new venv borrows this one's dependencies, so an item whose extra is missing here fails.

Each item runs in an empty folder outside the checkout, and must exit with status 0. Configs and scripts train for at
least two updates. The `sentiment_*` configs download their models from Hugging Face. The docs' commands that start Ray
are left out; `tests/distributed/` runs similar ones.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Callable, Sequence
from contextlib import chdir
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from harness import HERE, print_table

from ding_like.config import load_config
from ding_like.config.files.shipped import shipped_configs

ROOT = HERE.parent
sys.path.append(str(ROOT))
from tests.policy.offline.logs import log_of  # noqa: E402
from tests.test_docs import PAGES, name_of, script_of  # noqa: E402

COMMAND = "__import__('subprocess').check_call([__import__('sys').executable, *{}])"
PIP = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")
SHORT = ("exp_name=run", "runtime.executor=eager", "runtime.threads=1", "env.n_evaluator_episode=1", "max_train_iter=2")
# Where the first update would be minutes away.
SMALLER = {
    "pong_dqn": ("policy.random_collect_size=100", "policy.other.replay_buffer.replay_buffer_size=1000"),
    "pong_ppo": ("policy.collect.n_sample=64", "policy.learn.batch_size=32"),
    "sentiment_*": ("policy.collect.n_episode=2", "policy.collect.max_new_tokens=4", "policy.learn.batch_size=2"),
}
MOST_SECONDS = 1800


def call(*command: object) -> subprocess.CompletedProcess[str]:
    """Run with nothing of the checkout on the path."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    try:
        return subprocess.run(list(map(str, command)), env=variables, text=True, timeout=MOST_SECONDS, **options)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 124, f"It did not end within {MOST_SECONDS} s.")


def install(folder: Path) -> Path:
    """Build a wheel from a copy of the source, install it into a new venv, and return that one's `bin`."""

    def step(*command: object) -> str:
        if (done := call(*command)).returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
        return done.stdout

    source, programs = folder / "source", folder / "venv" / "bin"
    for name in ("ding_like", "dizoo", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    step(sys.executable, "-m", "pip", "wheel", *PIP, "--wheel-dir", folder, source)
    shutil.rmtree(source)
    venv.create(programs.parent, symlinks=True)
    (packages,) = programs.parent.glob("lib/*/site-packages")
    # An editable install of ours does not show through a .pth file.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    step(programs / "python", "-m", "pip", "install", *PIP, "--ignore-installed", *folder.glob("*.whl"))
    found = step(programs / "python", "-P", "-c", "import ding_like; print(ding_like.__file__)")
    if not found.startswith(str(packages)):
        raise SystemExit(f"The new venv imports {found.strip()}, and not the wheel's copy.")
    return programs


def config_command(name: str, programs: Path) -> list[object]:
    cfg = load_config(name)
    smaller = [each for pattern, overrides in SMALLER.items() if fnmatchcase(name, pattern) for each in overrides]
    data = [f"data.path={log_of(cfg.env, steps=256)}"] if "data" in cfg and "prompts" not in cfg.env else []
    return [programs / "ding-like", "train", name, *SHORT, *smaller, *data]


def script_command(module: str, programs: Path) -> list[object]:
    data = [f"data.path={log_of({'env_id': 'Pendulum-v1'}, steps=256)}"] if module.endswith(".offline") else []
    return [programs / "python", "-m", module, *SHORT, *data]


def page_command(script: str, programs: Path) -> list[object]:
    Path("page.py").write_text(script, encoding="utf-8")
    return [programs / "python", "page.py"]


def items() -> dict[str, Callable[[Path], list[object]]]:
    """Return by name the functions that write an item's inputs into the working directory, and give its command."""
    found = {name: partial(config_command, name) for name in shipped_configs()}
    modules = (f"dizoo.examples.{path.stem}" for path in sorted(ROOT.glob("dizoo/examples/[!_]*.py")))
    found |= {module: partial(script_command, module) for module in modules}
    scripts = {name_of(page): script_of(page.read_text(encoding="utf-8"), COMMAND) for page in PAGES}
    return found | {name: partial(page_command, script) for name, script in scripts.items() if script}


def main(patterns: Sequence[str]) -> None:
    known, rows = items(), []
    if unknown := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in known)]:
        raise SystemExit(f"Nothing is named {', '.join(unknown)}. `--list` prints the names.")
    with tempfile.TemporaryDirectory() as folder:
        programs = install(Path(folder))
        for name in (name for name in known if any(fnmatchcase(name, pattern) for pattern in patterns)):
            with tempfile.TemporaryDirectory() as work, chdir(work):
                command, start = known[name](programs), time.perf_counter()
                done = call(*command)
            rows.append([name, done.returncode, f"{time.perf_counter() - start:.0f}"])
            print(f"{name}: {done.stdout[-3000:] if done.returncode else 'ok'}", file=sys.stderr)
    print_table(["Item", "Status", "Seconds"], rows)
    if failed := [str(name) for name, status, _ in rows if status]:
        raise SystemExit(f"{len(failed)} of {len(rows)} failed: {' '.join(failed)}")
    print(f"All {len(rows)} ended with status 0.")


if __name__ == "__main__":
    if sys.argv[1:] == ["--list"]:
        print(*items(), sep="\n")
    else:
        main(sys.argv[1:] or ["*"])
