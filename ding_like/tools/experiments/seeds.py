"""One config trained with several seeds, each in its own folder inside the group's."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from ding_like.config import load_config
from ding_like.config.choices import choices_of
from ding_like.config.files.overrides import override_key
from ding_like.config.run_folder.folder import default_folder, holds_run, resume_command, save_own_config
from ding_like.config.spellings.keywords import split_keywords
from ding_like.config.tree import CompleteConfig, dotted
from ding_like.framework.settings.warm_start import adopt_warm_start
from ding_like.paths import anchored, from_here
from ding_like.recipes.runs import require_unused
from ding_like.tools.experiments import jobs
from ding_like.tools.experiments.folders import BASE, PLAN, STUDY, version_to_keep
from ding_like.tools.experiments.records import differing_keys, read_run, result_of, settings_of
from ding_like.utils.errors import CheckpointError, ConfigError, TrainingError
from ding_like.utils.files import atomic_write

_VERSION = 1
_FIXED_AT_START = ("policy.type.", "policy.model.", "env.type.", "env.env_id.")


class _Plan(NamedTuple):
    """What it takes to start the seeds that have not had their turn."""

    seeds: list[int]
    script: str | None
    """A .py config, which may hold what YAML cannot. Any other is saved as `BASE`, safe from later edits."""
    overrides: list[str]

    def source(self, folder: Path) -> str:
        return self.script or from_here(folder / BASE)

    def save(self, folder: Path) -> None:
        with atomic_write(folder / PLAN) as file:
            file.write(json.dumps({"version": _VERSION, **self._asdict()}).encode() + b"\n")


def _read_plan(folder: Path) -> _Plan:
    try:
        content = json.loads((folder / PLAN).read_bytes())
        if content["version"] > _VERSION:
            raise CheckpointError(f"{folder / PLAN} comes from a later release. Upgrade ding_like.")
        plan = _Plan([int(seed) for seed in content["seeds"]], content["script"], list(content["overrides"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CheckpointError(
            f"Cannot read {folder / PLAN} ({error!r}). Resume each seed's folder by itself."
        ) from error
    kept = version_to_keep(folder, plan.script, plan.overrides) if plan.script else []  # `BASE` states its version.
    return plan._replace(overrides=[*plan.overrides, *kept])


def default_name(config: str, cfg: CompleteConfig) -> str | None:
    """Return the config's name if `cfg.exp_name` was only derived from that."""
    name = Path(config).stem
    return name if anchored(cfg.exp_name) == anchored(default_folder(name, cfg.seed)) else None


def is_script(config: str) -> bool:
    return Path(config).suffix.lower() == ".py"


def train_seeds(config: str, overrides: Sequence[str], seeds: Sequence[int], at_once: int | None) -> None:
    if "seed" in map(override_key, overrides):
        raise ConfigError("Both --seeds and seed=... are given. Keep one.")
    cfg = load_config(config, overrides)
    folder = Path(from_here(f"runs/{name}" if (name := default_name(config, cfg)) else cfg.exp_name))
    if kept := version_to_keep(folder, config, overrides):
        cfg = load_config(config, overrides := [*overrides, *kept])
    if cfg.runtime.resume:
        raise ConfigError(f"--seeds starts new runs. To continue these, run: {resume_command(str(folder))}")
    require_unused(str(folder))
    if not is_script(config):  # `BASE` spells out every key, so it cannot say which were left to the warm start.
        adopt_warm_start(cfg)

    def start(folder: Path, guard: jobs.Guard) -> None:
        earlier = _seeds_to_keep(folder, cfg, seeds)
        if is_script(config):
            plan = _Plan([*earlier, *seeds], str(anchored(config)), list(overrides))
        else:
            owed = _read_plan(folder).overrides if earlier else []  # Some earlier seeds may still lack them.
            plan = _Plan([*earlier, *seeds], None, owed)
        plan.save(folder)
        if plan.script is None:
            save_own_config(cfg, folder / BASE)
        _report(folder, plan, seeds, _run(folder, guard, plan, cfg, seeds, at_once))

    jobs.in_folder(folder, start, again=partial(_resume, overrides=(), at_once=at_once))


def _seeds_to_keep(folder: Path, cfg: CompleteConfig, seeds: Sequence[int]) -> list[int]:
    """Return the seeds that the folder already has, if the new ones may join them."""
    if (folder / STUDY).exists():
        raise CheckpointError(f"{folder} holds a sweep. Choose another folder with exp_name=...")
    if (folder / BASE).exists() and not (folder / PLAN).exists():
        raise CheckpointError(f"The seeds would overwrite {folder / BASE}. Choose another folder with exp_name=...")
    plan = _read_plan(folder) if (folder / PLAN).exists() else _Plan([], None, [])
    begun = _begun(folder, plan)
    # First, as resuming would not help if the folder is another config's.
    if begun and (
        changed := differing_keys([settings_of(load_config(plan.source(folder), plan.overrides)), settings_of(cfg)])
    ):
        raise CheckpointError(
            f"The seeds in {folder} have another {', '.join(changed[:5])}. Choose another folder with exp_name=..."
        )
    for seed in seeds:
        if seed in begun:
            raise CheckpointError(
                f"{folder} already holds seed {seed}. Continue it with `{resume_command(str(folder))}`, give other "
                "seeds, or choose another folder with exp_name=..."
            )
        require_unused(str(folder / f"seed{seed}"))
    return [seed for seed in plan.seeds if seed not in seeds] if begun else []


def _begun(folder: Path, plan: _Plan) -> list[int]:
    return [seed for seed in plan.seeds if holds_run(folder / f"seed{seed}")]


def _require_all_to_follow(run: Path, cfg: CompleteConfig, overrides: Sequence[str]) -> None:
    """A seed that has begun would refuse these changes, while one that is waiting would start with them."""
    saved, now = read_run(run).settings, settings_of(cfg)
    named = [*map(override_key, overrides)]
    if split_keywords(overrides)[0]:  # Only the loaded config knows which keys a keyword stands for.
        named += map(dotted, choices_of(cfg).overridden)
    given = tuple(f"{key}." for key in named)
    for key in differing_keys([saved, now]):
        is_fixed = f"{key}.".startswith(_FIXED_AT_START)
        is_fixed |= key == "runtime.collectors" and bool(saved.get(key)) != bool(now[key])
        if is_fixed and f"{key}.".startswith(given):
            raise CheckpointError(
                f"{run} has begun, and cannot resume with another {key}. Leave that key out, or train new seeds."
            )


def resume_seeds(folder: Path, overrides: Sequence[str], at_once: int | None) -> None:
    if fixed := {"seed", "exp_name"} & set(map(override_key, overrides)):
        raise ConfigError(f"Each of these runs keeps its own {min(fixed)}. Leave that key out.")
    resume = partial(_resume, overrides=overrides, at_once=at_once)
    jobs.in_folder(folder, resume, again=resume)


def _resume(folder: Path, guard: jobs.Guard, overrides: Sequence[str], at_once: int | None) -> None:
    before = _read_plan(folder)
    plan = before._replace(overrides=jobs.with_overrides(before.overrides, overrides))
    cfg = load_config(plan.source(folder), plan.overrides)
    folder = Path(from_here(folder))  # The env may just have changed directory.
    if overrides and (begun := _begun(folder, plan)):
        _require_all_to_follow(folder / f"seed{begun[0]}", cfg, overrides)
    is_changed = any(override_key(each) != "version" for each in plan.overrides)
    seeds = [seed for seed in plan.seeds if is_changed or result_of(folder / f"seed{seed}") is None]
    plan.save(folder)  # For the seeds whose turn does not come before the next interruption.
    failures = _run(folder, guard, plan, cfg, seeds, at_once)
    if len(failures) == len(seeds):
        before.save(folder)  # Overrides that every run refused must not return with the next resume.
    elif not failures and plan.overrides and plan.script is None:
        # Every seed has them now. Given again, they would undo what a seed was since resumed with by itself.
        save_own_config(cfg, folder / BASE)
        plan._replace(overrides=[]).save(folder)
    _report(folder, plan, plan.seeds, failures)


def _command(folder: Path, plan: _Plan, seed: int, share: Sequence[str]) -> list[str]:
    run = folder / f"seed{seed}"
    resume = jobs.can_resume(run)
    if resume and plan.script is None:
        return ["resume", "--", str(run), *(each for each in plan.overrides if override_key(each) != "exp_name")]
    overrides = jobs.with_overrides(plan.overrides, [f"seed={seed}", *(() if resume else share)])
    return jobs.train_command(plan.source(folder), overrides, run, resume)


def _run(
    folder: Path, guard: jobs.Guard, plan: _Plan, cfg: CompleteConfig, seeds: Sequence[int], at_once: int | None
) -> dict[int, str]:
    """Return the reason of each seed that failed."""
    if not seeds:
        return {}
    size, share = jobs.share_cores(cfg, len(seeds), at_once)
    click.echo(f"Training {len(seeds)} seed{'s' * (len(seeds) > 1)} in {folder}, {size} at a time.")
    if size < len(seeds) and not jobs.has_budget(cfg):
        click.echo("The config has no budget, so the later seeds start only if an earlier one stops by itself.")
    waiting, width = list(seeds), len(str(max(seeds)))
    seed_of: dict[jobs.Job, int] = {}
    failures: dict[int, str] = {}
    try:
        with jobs.open_pool(size) as pool:
            while pool.running or (waiting and not pool.interrupted):
                while waiting and pool.has_room:
                    guard()
                    seed = waiting.pop(0)
                    try:
                        seed_of[pool.start(_command(folder, plan, seed, share), folder / f"seed{seed}")] = seed
                    except CheckpointError as error:
                        failures[seed] = str(error)
                ended = pool.wait()
                guard()
                for job in (*ended, *pool.running):
                    for line in job.new_lines():
                        # This process says both once, for all.
                        if not (pool.interrupted and line.startswith(("Stopping after", "Interrupted. Continue"))):
                            click.echo(f"seed {seed_of[job]:<{width}} | {line}")
                failures |= {seed_of[job]: job.failure() for job in ended if job.process.returncode}
    except (KeyboardInterrupt, SystemExit):
        click.echo(f"Interrupted. Continue with: {resume_command(str(folder))}", err=True)
        raise
    return failures


def _report(folder: Path, plan: _Plan, seeds: Sequence[int], failures: dict[int, str]) -> None:
    if failures:
        lines = [f"- seed {seed}: {reason}" for seed, reason in sorted(failures.items())]
        raise TrainingError(
            "\n".join([f"{len(failures)} of {len(seeds)} seeds failed:", *lines])
            + f"\nEach seed's folder has its {jobs.LOG}. To try these again: {resume_command(str(folder))}"
        )
    if left := [str(seed) for seed in plan.seeds if result_of(folder / f"seed{seed}") is None]:
        click.echo(f"Seeds that are still unfinished: {', '.join(left)}. Continue with: {resume_command(str(folder))}")
    else:
        click.echo(f"Every seed has finished. The runs are in {folder}")
