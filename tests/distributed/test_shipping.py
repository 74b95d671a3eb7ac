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
