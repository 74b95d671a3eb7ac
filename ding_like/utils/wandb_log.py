"""Logging to Weights & Biases, whose absence must not end a run."""

import importlib
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from ding_like.paths import utf8_name


class WandbLog:
    """`run` is what `wandb.init(**options)` gave, or None after a warning that says why there is none."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.run: Any = None
        self._links = ExitStack()
        # wandb sends these reports even offline, and reads the switch before its mode can be known.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        try:
            wandb = importlib.import_module("wandb")
        except ImportError:
            _warn('the package is missing. Run: pip install "ding_like[wandb]"')
            return
        if options.get("dir"):
            options = {**options, "dir": self._links.enter_context(utf8_name(options["dir"]))}
        arguments, sys.argv = sys.argv, _in_utf8(sys.argv)  # wandb records them.
        try:
            if wandb.run is not None or _may_start(wandb, options):
                self.run = wandb.init(**_in_utf8(dict(options)))
            else:
                _warn("there is no API key. Run `wandb login`, or set WANDB_MODE=offline")
        except wandb.errors.Error as error:
            _warn(f"it did not start ({error})")
        except UnicodeEncodeError as error:
            _warn(f"it takes only names in UTF-8, and {error.object!r} is not. Rename that")
        finally:
            sys.argv = arguments

    def log(self, values: Mapping[str, Any], step: int | None = None) -> bool:
        """Return whether wandb took the values. If its service has died, it gets no more."""
        if self.run is None:
            return False
        try:
            self.run.log(dict(values), step=step, commit=True)
        except OSError as error:
            self.run = None
            _warn(f"its service stopped ({error})")
        return self.run is not None

    def finish(self, failed: bool = False) -> bool:
        """Return whether wandb now has all that was logged."""
        run, self.run = self.run, None
        if run is None:
            return False
        try:
            run.finish(exit_code=int(failed))
        except OSError as error:
            _warn(f"its service stopped ({error})")
            return False
        finally:
            self._links.close()
        return True


def _in_utf8(value: object) -> Any:
    """wandb takes no text with the bytes of a file name that is not UTF-8."""
    if type(value) is dict:
        return {key: _in_utf8(each) for key, each in value.items()}
    if type(value) is list:
        return [*map(_in_utf8, value)]
    return value.encode(errors="backslashreplace").decode() if type(value) is str else value


def _warn(reason: str) -> None:
    logging.getLogger("ding_like").warning("Nothing goes to Weights & Biases, because %s.", reason)


def _may_start(wandb: ModuleType, options: Mapping[str, Any]) -> bool:
    """Without a key, `wandb.init` would wait at a prompt."""
    given = options.get("settings") or {}
    own = given if isinstance(given, Mapping) else given.model_dump(exclude_unset=True)
    if (options.get("mode") or own.get("mode") or wandb.setup().settings.mode) not in ("online", "run", "shared"):
        return True
    has_own_account = any(own.get(name) for name in ("api_key", "identity_token_file", "base_url"))
    return has_own_account or bool(wandb.login(prompt=False, verify=False))
