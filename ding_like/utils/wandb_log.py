"""Logging to Weights & Biases, whose absence must not end a run."""

import contextlib
import importlib
import logging
import netrc
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit


class WandbLog:
    """`run` is what `wandb.init(**options)` gave, or None after a warning that says why there is none."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.run: Any = None
        try:
            wandb = importlib.import_module("wandb")
        except ImportError:
            _warn('the package is missing. Run: pip install "ding_like[wandb]"')
            return
        if wandb.run is None and not _may_start(options):
            _warn("there is no API key. Run `wandb login`, or set WANDB_MODE=offline")
            return
        try:
            self.run = wandb.init(**options)
        except wandb.errors.Error as error:
            _warn(f"it did not start ({error})")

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
        return True


def _warn(reason: str) -> None:
    logging.getLogger("ding_like").warning("Nothing goes to Weights & Biases, because %s.", reason)


def _may_start(options: Mapping[str, Any]) -> bool:
    """Without a key, `wandb.init` would wait at a prompt."""

    def setting(name: str) -> Any:
        settings = options.get("settings")
        own = settings.get(name) if isinstance(settings, Mapping) else getattr(settings, name, None)
        return options.get(name) or own or os.environ.get(f"WANDB_{name.upper()}")

    if setting("mode") in ("offline", "dryrun", "disabled") or setting("api_key") or setting("identity_token_file"):
        return True
    host = urlsplit(setting("base_url") or "https://api.wandb.ai").netloc
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False
