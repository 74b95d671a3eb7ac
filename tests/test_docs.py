"""Runs the snippets of the README and the docs, and follows their links.

A page becomes one script, in its own order. A block whose first line is a comment that names a file is written to that
file, other Python blocks run as they are, and `ding-like` and `python` lines in bash blocks run on a small budget.
So do agents.
"""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

from tests.paths import ROOT
from tests.processes import python

PAGES = [
    *(ROOT / f"{name}.md" for name in ("README", "ARCHITECTURE", "CONTRIBUTING")),
    *sorted((ROOT / "docs").rglob("*.md")),
]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|yaml|yml|toml))\n")
SKIPPED_MODULES = ("pip", "venv", "build", "pytest", "benchmarks")
NEW_BUDGET, RESUMED_BUDGET = 1200, 1500
QUICK_PAGES = ("README.md", "docs/index.md", "docs/tutorials/first-agent.md", "docs/tutorials/middleware.md")
"""The others are slow tests, as most take seconds."""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def shrunk(words):
    """Return a training command with a small budget, one thread and no compiling. A key may be given only once."""
    limit = RESUMED_BUDGET if {"resume", "runtime.resume=true"} & set(words) else NEW_BUDGET
    key = "max_env_step="
    if any(word.startswith("max_train_iter=") for word in words):  # An offline run.
        key, limit = "max_train_iter=", limit // 20
    budgets = [word.partition("=")[2] for word in words if word.startswith(key)]
    budget = min([limit, *(int(float(each)) for each in budgets if each != "null")])
    kept = [word for word in words if not word.startswith((key, "runtime.executor=", "runtime.threads="))]
    return [*kept, f"{key}{budget}", "runtime.executor=eager", "runtime.threads=1"]


def with_short_learning(code):
    """Cut an agent's budget to one that is not worth compiling."""
    return re.sub(r"\.learn\(([\d_]+)", lambda found: f".learn({min(int(found[1]), NEW_BUDGET)}", code)


def python_arguments(words):
    """Return what to give the interpreter for a command of the docs, or None to skip it."""
    while words and re.match(r"\$$|\w+=", words[0]):  # A prompt, or a variable.
        words = words[1:]
    program, arguments = Path(words[0]).name if words else "", words[1:]
    if program == "ding-like":
        arguments = ["-m", "ding_like", *arguments]
    elif program not in ("python", "python3") or not arguments:
        return None
    target = arguments[arguments[0] == "-m"]
    if re.split("[./]", target)[0] in SKIPPED_MODULES:
        return None
    trains = bool({"train", "resume"} & set(arguments)) if target == "ding_like" else target != "-c"
    return shrunk(arguments) if trains else arguments


def commands_in(block):
    for line in block.replace("\\\n", " ").splitlines():
        for part in line.split(" && "):
            if arguments := python_arguments(shlex.split(re.split(r" [|>] ", part)[0], comments=True)):
                yield arguments


def script_of(text, command="__import__('tests.processes').processes.python(*{})"):
    """`command` is the line that runs the interpreter with a list of arguments."""
    steps = []
    for _, language, indented in BLOCK.findall(text):
        block = textwrap.dedent(indented)
        if named := FILE_NAME.match(block):
            steps.append(f"__import__('pathlib').Path({named[1]!r}).write_text({block!r}, encoding='utf-8')")
        elif language == "python":
            steps.append(with_short_learning(block))
        elif language in ("bash", "sh", "shell"):
            steps += [command.format(each) for each in commands_in(block)]
    return "\n".join(steps)


def run_page(text, status=0):
    Path("page.py").write_text(script_of(text), encoding="utf-8")
    wandb_folders = {f"WANDB_{kind}_DIR": str(Path("wandb_files").resolve()) for kind in ("CACHE", "CONFIG", "DATA")}
    return python("page.py", status=status, **wandb_folders)  # Otherwise they are in the home folder.


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)(?: \"[\w.]+\")?\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


def pages_with_snippets():
    with_snippets = (page for page in PAGES if script_of(page.read_text(encoding="utf-8")))
    return [
        pytest.param(page, marks=() if name_of(page) in QUICK_PAGES else pytest.mark.slow) for page in with_snippets
    ]


@pytest.mark.parametrize("page", pages_with_snippets(), ids=name_of)
def test_a_pages_snippets_run(page):
    run_page(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_relative_links_resolve(page):
    assert broken_links(page) == []


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", (ROOT / "ARCHITECTURE.md").read_text(encoding="utf-8"))
    assert len(paths) > 30
    assert [path for path in paths if not any((root / path).exists() for root in (ROOT, ROOT / "ding_like"))] == []


def test_blocks_run_in_the_pages_order_and_a_failing_command_fails_the_page():
    done = run_page(
        "```python\nword = 'first'\n```\n"
        "```python\n# tool.py\nraise SystemExit('third')\n```\n"
        "```python\nprint(word, 'second')\n```\n"
        "```bash\nmake test\npython benchmarks/speed.py\npython tool.py  # Fails.\n```\n",
        status=1,
    )
    assert done.stdout == "first second\n" and "Exit status 1\nthird" in done.stderr


def test_a_missing_file_or_heading_is_a_broken_link():
    Path("a.md").write_text("# A `b` c\n[1](a.md#a-b-c) [2](#nothing) [3](b.md) [4](https://example.org)\n")
    assert broken_links(Path("a.md")) == ["#nothing", "b.md"]


def test_the_written_pages_stay_short():
    written = [
        page for page in PAGES if name_of(page).startswith(("README", "docs/")) and page.parent.name != "reference"
    ]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in written) <= 25_000
