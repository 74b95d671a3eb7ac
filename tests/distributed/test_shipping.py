"""Which files a cluster gets."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ding_like.distributed.shipping import stage


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def shipped(folder, *patterns):
    shutil.rmtree("staged", ignore_errors=True)
    staged = stage(Path(folder), patterns, Path("staged"))
    return {path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file()}


def test_what_git_ignores_stays_here_unless_it_is_named(caplog):
    names = ("train.py", "key.json", "public.json", "local/token.yaml", "conf/a.yaml", "conf/prod.yaml")
    write({f"code/{name}": "" for name in names})
    write({"code/.gitignore": "*.json\r\n!public.json\r\nlocal/\r\n", "code/conf/.gitignore": "/prod.yaml"})
    assert shipped("code") == {"train.py", "public.json", "conf/a.yaml"}
    assert "Git ignores key.json, local, conf/prod.yaml, so" in caplog.text
    assert shipped("code", "key.json", "local") == set(names) - {"conf/prod.yaml"}


def test_the_rules_of_the_repository_above_and_of_the_user_count_too():
    write({f"repo/sub/{name}.py": "" for name in "abcd"})
    write({"repo/.gitignore": "/sub/a.py", "repo/.git/info/exclude": "b.py", ".gitignore": "d.py"})
    write({"home/.gitconfig": "[core]\nexcludesFile = ~/never\n", "home/never": "c.py"})
    assert shipped("repo/sub") == {"d.py"}  # The list outside the repository is not its own.


def test_a_star_matches_no_hidden_file():
    write({f"code/{name}": "" for name in (".env", ".git/config", "robots/arm.xml", "robots/.token")})
    assert shipped("code", "*") == shipped("code", "robots") == {"robots/arm.xml"}
    assert shipped("code", ".env", "robots/.*") == {".env", "robots/.token"}


@pytest.mark.parametrize("hiding", ["scratch/", "/scratch/*", "*"])
def test_a_working_folder_that_is_itself_ignored_ships_its_code_but_no_secrets(hiding):
    write({f"repo/scratch/job/{name}": "" for name in ("train.py", "envs/maze.py", "key.json", "token.yaml")})
    write({"repo/.git/HEAD": "", "repo/.gitignore": f"key.json\n{hiding}", "repo/scratch/job/.gitignore": "token.*"})
    assert shipped("repo/scratch/job") == {"train.py", "envs/maze.py"}


def test_a_link_to_an_ignored_file_stays_here():
    write({"code/.gitignore": "private/", "code/private/key.json": "", "common/base.yaml": ""})
    Path("code/key.json").symlink_to("private/key.json")
    Path("code/base.yaml").symlink_to("../common/base.yaml")
    assert shipped("code") == {"base.yaml"}


@pytest.mark.skipif(not shutil.which("git"), reason="git makes the repositories, and is not installed")
def test_tracked_files_worktrees_and_inner_repositories_are_as_git_has_them():
    def git(command):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *identity, *command.split()], cwd="repo", check=True, capture_output=True)

    write({"repo/.gitignore": "env/", "repo/env/maze.py": "", "repo/env/loose.py": "", "repo/never": "b.json"})
    for command in ("init", "add -f .gitignore env/maze.py", "commit -m first", "worktree add ../tree"):
        git(command)
    git(f"config core.excludesFile {Path('repo/never').absolute()}")
    git("init --separate-git-dir ../store inner")  # As a submodule has it.
    write({"repo/.git/info/exclude": "a.json", "store/info/exclude": "c.json"})
    write(dict.fromkeys(("tree/a.json", "tree/b.json", "repo/b.json", "repo/inner/c.json", "repo/inner/env/d.py"), ""))
    assert shipped("tree") == {"env/maze.py"}
    assert shipped("repo") == {"env/maze.py", "inner/env/d.py"}


RULES = st.lists(
    st.sampled_from(["*.json", "!a.json", "/a.json", "x", "x/", "x/*", "!x/a.json", "**/y", "x/**/b.py", "!*.py", "*"]),
    max_size=4,
)


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference, and is not installed")
@settings(max_examples=30)
@given(outer=RULES, inner=RULES)
def test_git_agrees(outer, inner):
    write({f"repo/{folder}{name}": "" for folder in ("", "x/", "x/y/", "y/") for name in ("a.json", "b.py")})
    write({"repo/.gitignore": "\n".join(outer), "repo/x/.gitignore": "\n".join(inner)})
    subprocess.run(["git", "init", "--quiet", "repo"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd="repo", text=True)
    assert shipped("repo") == {name for name in listed.split() if not name.endswith(".gitignore")}
