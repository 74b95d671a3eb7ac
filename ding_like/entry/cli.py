"""The `ding-like` command."""

import importlib
import io
import pkgutil
import sys
from typing import Any

import click

from ding_like import __version__
from ding_like.entry import commands
from ding_like.entry.options import TRACEBACK
from ding_like.paths import anchoring

_TAKE_SETTINGS = ("train", "resume", "sweep", "show")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # As on stderr, so that any file's name can be printed.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with anchoring():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except click.NoSuchOption as error:
            if "--traceback" in (error.possibilities or ()) or ctx.invoked_subcommand not in _TAKE_SETTINGS:
                raise
            setting = f"{error.option_name.lstrip('-').replace('-', '_')}=VALUE"
            message = f"No such option: {error.option_name}. Settings take no dashes, as in {setting}."
            raise click.UsageError(message, error.ctx) from None
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            from ding_like.utils.errors import DingError

            if ctx.meta["traceback"] or not isinstance(error, DingError):
                raise
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@TRACEBACK
def main() -> None:
    """Train, resume and evaluate reinforcement-learning agents, from an env, from logs or by self-play."""


for _module in pkgutil.iter_modules(commands.__path__):
    for _command in importlib.import_module(f"{commands.__name__}.{_module.name}").COMMANDS:
        main.add_command(_command)
