"""`data info` and `list`."""

import click

from ding_like.entry.options import JSON, OVERRIDES, importing, print_result


@click.group()
def data() -> None:
    """Inspect datasets."""


@data.command()
@click.argument("file")
@OVERRIDES
@JSON
def info(file: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Describe a dataset, as training would read it.

    Prints the episodes, transitions and returns, each column's shape and range, and what the reader had to assume.
    Settings under `data` say how to read the file.

    \b
    ding-like data info log.csv data.columns.action=valve
    \f
    The keys of `--json` include `episodes`, `transitions`, `return_mean`, `columns` and `warnings`.
    """
    with importing():
        from ding_like.tools.data_info import describe, open_dataset

    print_result(lambda: open_dataset(file, overrides).info(), describe, as_json)


@click.command("list")
def list_names() -> None:
    """List the algorithms and the built-in configs."""
    from ding_like.config.files.shipped import default_configs, shipped_configs, summary_of
    from ding_like.utils.registry import LANGUAGE_ALGORITHMS

    budgets = {name: summary_of(path).get("max_env_step") for name, path in default_configs().items()}
    click.echo(f"Algorithms, for any env.env_id: {', '.join(name for name in budgets if budgets[name])}")
    click.echo(f"Offline, for any data.path: {', '.join(name for name in budgets if not budgets[name])}")
    click.echo(f"Language models, for any policy.model.name: {', '.join(LANGUAGE_ALGORITHMS)}\n\nConfigs:")
    rows = []
    for name, path in shipped_configs().items():
        cfg = summary_of(path)
        env = cfg.get("env.env_id") or cfg.get("env.type") or cfg["policy.model.name"]
        count, unit = (cfg["max_env_step"], "steps") if "max_env_step" in cfg else (cfg["max_train_iter"], "updates")
        rows.append((name, cfg["policy.type"], env, f"{int(float(count)):>10,} {unit}"))
    widths = [max(len(row[column]) for row in rows) + 2 for column in range(3)]
    for *names, budget in rows:
        click.echo(f"  {''.join(map(str.ljust, names, widths))}{budget}")


COMMANDS = (data, list_names)
