"""What git ignores, found without the git program."""

from collections.abc import Callable
from contextlib import suppress
from os import fsdecode
from pathlib import Path
from typing import Any

from ding_like.utils.extras import import_extra


class GitRules:
    """For the paths in `folder`. Each goes by its nearest repository, and a `.gitignore` counts outside one too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._by_top: dict[Path, Callable[[Path], bool]] = {}

    def ignores(self, path: Path) -> bool:
        """A link is copied as what it leads to, so that counts too."""
        return any(map(self._ignores, {path.parent.resolve() / path.name, path.resolve()}))

    def _ignores(self, path: Path) -> bool:
        outermost = self._folder if self._folder in path.parents else path.parent
        top = next((each for each in path.parents if (each / ".git").exists()), outermost)
        if top not in self._by_top:
            self._by_top[top] = _rules_of(top, self._folder)
        return self._by_top[top](path)


def _dulwich(name: str) -> Any:
    return import_extra(f"dulwich.{name}", "ray", "A run on a cluster")


def _rules_of(top: Path, working: Path) -> Callable[[Path], bool]:
    ignore = _dulwich("ignore")
    own = _pointed_to(top / ".git", "gitdir:") or top / ".git"  # A file in a worktree or a submodule.
    shared = _pointed_to(own / "commondir") or own
    lists, tracked = [_users_list(shared, top), shared / "info/exclude"], _tracked(own, top)
    rules = ignore.IgnoreFilterManager(str(top), [ignore.IgnoreFilter(_patterns(*lists))], ignorecase=False)

    def says(rules: Any, root: Path, path: Path) -> bool:
        return path not in tracked and bool(rules.is_ignored(path.relative_to(root).as_posix() + "/" * path.is_dir()))

    if not (top in working.parents and says(rules, top, working)):
        return lambda path: says(rules, top, path)
    # The user works in an ignored folder, such as scratch/. The patterns that hide the folder say nothing of its files.
    above = [each / ".gitignore" for each in reversed(working.parents) if each.is_relative_to(top)]
    names = [f"{name}/" for name in working.relative_to(top).parts]
    rest = [each for each in _patterns(*lists, *above) if not any(map(ignore.IgnoreFilter([each]).is_ignored, names))]
    inner = ignore.IgnoreFilterManager(str(working), [ignore.IgnoreFilter(rest)], ignorecase=False)
    return lambda path: says(inner, working, path) if working in path.parents else says(rules, top, path)


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    return file.parent / fsdecode(file.read_bytes()).removeprefix(prefix).strip() if file.is_file() else None


def _users_list(git_folder: Path, top: Path) -> Path:
    config = _dulwich("config")
    local = [config.ConfigFile.from_path(str(path)) for path in [git_folder / "config"] if path.is_file()]
    stack = config.StackedConfig([*local, *config.StackedConfig.default_backends()])
    return top / Path(_dulwich("ignore").default_user_ignore_filter_path(stack)).expanduser()


def _patterns(*lists: Path) -> list[bytes]:
    patterns = []
    for path in filter(Path.is_file, lists):
        with path.open("rb") as file:
            patterns += _dulwich("ignore").read_ignore_patterns(file)
    return patterns


def _tracked(git_folder: Path, top: Path) -> set[Path]:
    """Return the files that git has, which no pattern hides, and their folders."""
    index, names = _dulwich("index"), set[str]()
    with suppress(Exception):  # An index in a form that dulwich cannot read leaves the patterns to decide.
        names = set(map(fsdecode, index.Index(git_folder / "index")))
    return {top / each for path in map(Path, names) for each in (path, *path.parents)}
