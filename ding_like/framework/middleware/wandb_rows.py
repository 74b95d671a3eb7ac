"""Sending a run's rows to Weights & Biases."""

import inspect
import json
import logging
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from ding_like.config.files.saving import to_plain
from ding_like.config.tree import CompleteConfig
from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.experiment import current_experiment, write_in_run
from ding_like.utils.errors import CheckpointError, ConfigError, did_you_mean
from ding_like.utils.extras import import_extra
from ding_like.utils.files import write_json
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.wandb_log import WandbLog

logger = logging.getLogger("ding_like")

FORMAT_VERSION = 1
_RECORD = "wandb.json"
_AXES = ("env_step", "train_iter", "time")
_RESUME_OPTIONS = ("resume", "resume_from", "fork_from", "reinit")
_SEEDS_OR_SWEEP = ("seeds.json", "study.db")
_SECONDS_BETWEEN_SENDS = 1.0


class wandb_logger(Middleware):
    """Sends the run's config and the rows of `metrics.jsonl` to Weights & Biases. It needs the `wandb` extra.

    In a script, add it anywhere after `ding_init`, along with `online_logger` or `offline_logger`. With an agent or a
    config, name it in the config's `middleware` list. Only offline mode is tested against wandb itself.

    wandb also keeps files in your home folder, even offline. To move them, set `WANDB_CACHE_DIR`, `WANDB_CONFIG_DIR`
    and `WANDB_DATA_DIR`.

    **What is sent**

    - A value is named by its row's kind, as in `train/total_loss` or `info/KEY`. Histograms go only to TensorBoard.
    - Charts are plotted against `env_step`, or `train_iter` for offline algorithms. wandb's own step is the row's line
      number.
    - Rows go out between iterations, at most once a second, and when the task stops.
    - wandb's own error reporting is off, unless you set `WANDB_ERROR_REPORTING=true`.
    - The logger's run is not the global `wandb.run`, so `wandb.log` does not reach it.
    - If there is no API key, or wandb fails to start or dies, training continues after one warning. The next resume
      sends what is missing.

    **Resuming**

    `wandb.json` in the run's folder holds the id, so a resume continues the same wandb run. Online, it sends the rows
    from the server's last step on. Offline, wandb makes a new folder with the same id, which holds the next rows.

    - Rows that the run repeats after an error are not sent again. wandb keeps their first version, even if the resume
      is inexact or changes settings.
    - If an offline run is killed, wandb loses the end of its file. The resume sends that folder's rows again, under the
      same steps.
    - If you first add the logger at a resume, it sends the whole log.
    - If you copy a run's folder to branch off, delete the copy's `wandb.json`. Its whole log then goes to a new run.

    **Names.** `name` defaults to the name of the run's folder. With several seeds or a sweep, `group` is the shared
    folder's name, and runs have names such as `ppo/seed0`. If you give a `name` or an `id`, each run adds its own
    `seed0` or `trial_000` to it.

    Args:
        skip: Kinds of row to leave out, such as `["episode"]`. Each row costs one call of wandb.
        **options: Arguments of `wandb.init`, such as `project`, `entity` and `tags`. `dir` defaults to the run's
            folder, unless `WANDB_DIR` is set. `config` is merged into the run's config, and overrides it. `resume`,
            `resume_from`, `fork_from` and `reinit` are not allowed.
    """

    role = Role.LEARNER
    writes = ("wandb_url",)

    def __init__(self, skip: Sequence[str] = (), **options: object) -> None:
        current_experiment(type(self).__name__)
        known = set(inspect.signature(import_extra("wandb", "wandb", type(self).__name__).init).parameters)
        for name in options:
            if name in _RESUME_OPTIONS:
                raise ConfigError(f"wandb_logger resumes its wandb run automatically. Leave out '{name}'.")
            if name not in known:
                raise ConfigError(f"wandb.init does not take '{name}'.{did_you_mean(name, {'skip', *known})}")
        self._skipped, self._options = {skip} if isinstance(skip, str) else set(skip), dict[str, Any](options)
        self._log: WandbLog | None = None
        self._rows: IO[bytes] | None = None

    def on_start(self, ctx: RLContext) -> None:
        self._has_finished = False
        if self._log is None:
            with isolated_randomness():
                self._open("env_step" if ctx.has_attr("env_step") else "train_iter")
        if self._log is not None and (run := self._log.run) is not None and not run.disabled:
            ctx.wandb_url = Path(run.dir).resolve().parent.as_uri() if run.offline else run.url

    def __call__(self, ctx: RLContext) -> None:
        if self._log is not None and time.monotonic() - self._sent_at >= _SECONDS_BETWEEN_SENDS:
            self._send()

    def on_finish(self, ctx: RLContext) -> None:
        self._has_finished = True
        self._send()

    def on_close(self) -> None:
        if self._log is None:
            return
        self._send()  # A logger later in the pipeline wrote its last rows after `on_finish`.
        log, rows, self._log, self._rows = self._log, self._rows, None, None
        if rows is not None:
            rows.close()
        elif self._has_finished and log.run is not None:
            logger.warning("wandb_logger found no rows to send. Add online_logger or offline_logger to the pipeline.")
        if log.finish(failed=not self._has_finished):
            self._save_record()  # No sooner: wandb holds rows back in memory, and a kill loses those.

    def _open(self, axis: str) -> None:
        self._experiment = experiment = current_experiment(type(self).__name__)
        earlier = _read_record(experiment.folder / _RECORD) if experiment.resumed else None
        home = os.environ.get("WANDB_DIR") or str(experiment.folder)
        name, above = experiment.folder.name, experiment.folder.parent
        options: dict[str, Any] = {"name": name, "dir": home, **self._options}
        asked_id = options.get("id") or os.environ.get("WANDB_RUN_ID")
        if any((above / mark).is_file() for mark in _SEEDS_OR_SWEEP):  # These runs all have the same options.
            options["name"] = f"{self._options.get('name') or above.name}/{name}"
            options.setdefault("group", os.environ.get("WANDB_RUN_GROUP") or above.name)
            asked_id = asked_id and f"{asked_id}-{name}"
        if earlier is not None and asked_id not in (None, earlier["id"]):
            earlier = None
        self._id = earlier["id"] if earlier else asked_id or uuid.uuid4().hex[:12]
        settings: Any = options.get("settings") or {}
        self._log = WandbLog(
            options
            | {"id": self._id, "resume": "allow" if earlier else None, "reinit": "create_new"}
            | {"config": _public_config(experiment.cfg) | dict(self._options.get("config") or {})}
            # It would record every redrawing of the progress display.
            | {"settings": {"console": "off", **settings} if isinstance(settings, Mapping) else settings}
        )
        self._line, self._sent, self._sent_at = 0, 0, time.monotonic()
        if (run := self._log.run) is None or run.disabled:
            self._log.finish()
            return
        if earlier:  # Only the server knows how much of a killed run reached it.
            self._sent = earlier["rows"] if run.offline else run.step
        run.define_metric(axis)
        run.define_metric("*", step_metric=axis)
        self._save_record()

    def _send(self) -> None:
        if self._log is None or self._log.run is None:
            return
        self._experiment.metrics.flush()
        with isolated_randomness():
            for line in self._new_lines():
                self._line += 1
                if self._line <= self._sent:
                    continue
                row = json.loads(line)
                if row["kind"] not in self._skipped and not self._log.log(_named(row), self._line - 1):
                    break
                self._sent = self._line
        self._sent_at = time.monotonic()

    def _new_lines(self) -> Iterator[bytes]:
        if self._rows is None and (path := self._experiment.folder / "metrics.jsonl").exists():
            self._rows = path.open("rb")
        while self._rows is not None and (line := self._rows.readline()):
            if not line.endswith(b"\n"):  # Another thread is still writing it.
                self._rows.seek(-len(line), os.SEEK_CUR)
                return
            yield line

    def _save_record(self) -> None:
        record = {"version": FORMAT_VERSION, "id": self._id, "rows": self._sent}
        write_in_run(self._experiment.folder / _RECORD, lambda path: write_json(path, record))


def _read_record(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["version"] > FORMAT_VERSION:
            raise ValueError("it comes from a later release")
        return {"id": str(record["id"]), "rows": int(record["rows"])}
    except (ValueError, KeyError, TypeError) as error:
        raise CheckpointError(
            f"Cannot read {path} ({error}). Delete it to send the whole log to a new Weights & Biases run."
        ) from error


def _named(row: dict[str, Any]) -> dict[str, Any]:
    kind = row.pop("kind")
    return {key if key in _AXES else f"{kind}/{key}": value for key, value in row.items() if value is not None}


def _public_config(cfg: CompleteConfig) -> dict[str, Any]:
    """Leave out this logger's own entry, whose `settings` may hold a key."""
    config: dict[str, Any] = to_plain(cfg)
    entries = config.get("middleware", [])
    return config | {"middleware": [entry for entry in entries if not entry["use"].endswith(":wandb_logger")]}
