"""The `ding-like` command."""

import importlib
import io
import pkgutil
import sys

import click

from ding_like import __version__
from ding_like.entry import commands
from ding_like.paths import anchoring

_TAKE_SETTINGS = ("train", "resume", "sweep", "show")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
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

            if ctx.meta.get("traceback") or not isinstance(error, DingError):
                raise
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Train, evaluate and export reinforcement-learning agents.

    Run `ding-like COMMAND --help` for a command's options. `python -m ding_like` is the same program.
    \f
    Settings are written `KEY=VALUE`, without dashes. The [config reference](config.md) lists them. Every command also
    takes `--traceback`, which shows the traceback of an error as well as its message.

    ### Exit status

    | Status | Meaning |
    |---|---|
    | 0 | Success |
    | 1 | A bad config, file or env, or a fault that `check` found |
    | 2 | An unknown command or option |
    | 130, 143 | Stopped by SIGINT (Ctrl-C) or SIGTERM |

    An exception in your own middleware always shows its traceback.

    ### Which inputs can run code

    | Input | Can it run code? |
    |---|---|
    | A config | Yes. The modules that it names are imported, and a `.py` config is executed |
    | A run folder, given to `plot` or `compare` | No |
    | A run folder, given to any other command or to `load_policy` | Yes, through its `config.yaml` |
    | A checkpoint file, even inside a run folder | No. It is opened in torch's weights-only mode |

    A checkpoint can name only registered classes and Gymnasium ids. If its env or model is custom code, `eval` stops
    and prints the override that allows that code. To inspect someone else's run, read its `config.yaml` in an editor.
    Do not use `show`, which imports the modules.
    """


def _note_traceback(ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    ctx.meta["traceback"] = wanted or ctx.meta.get("traceback", False)


def _offer_traceback(command: click.Command) -> None:
    """On each command too, as people add it to the end of the line that failed."""
    text = "Show an error's traceback too."
    click.option("--traceback", is_flag=True, expose_value=False, callback=_note_traceback, help=text)(command)
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        _offer_traceback(inner)


for _module in pkgutil.iter_modules(commands.__path__):
    for _command in importlib.import_module(f"{commands.__name__}.{_module.name}").COMMANDS:
        main.add_command(_command)
_offer_traceback(main)
