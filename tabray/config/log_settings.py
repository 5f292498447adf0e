"""Which settings are for a log of positives, and which for a labelled table."""

from collections.abc import Collection, Iterable

from tabray.errors import InputError
from tabray.models import LOG_BASELINES
from tabray.retrieval.config import is_tower_setting
from tabray.scoring.metrics import is_ndcg
from tabray.training.config import Overrides, SettingPath


def check_log_settings(overrides: Overrides, metric: str | None, extras: Collection[str]) -> None:
    if metric and not is_ndcg(metric):
        raise InputError(
            f"--metric is {metric!r:.80}, but for a log it must be ndcg@K, with K from 1 to 9999."
        )
    if extras:
        raise InputError("--extra-baseline is for a labelled table. A log has its own baselines.")
    for path, value in overrides.items():
        is_learned = path[-1] == "dim" and value == "learned"
        if is_learned or not (is_tower_setting(path) or path[0] in LOG_BASELINES):
            setting = ".".join(path) + "=learned" * is_learned
            raise InputError(f"{setting} is not for a log. docs/ranking.md lists what is.")


def refuse_log_settings(paths: Iterable[SettingPath]) -> None:
    for path in paths:
        if path[0] in ("towers", *LOG_BASELINES):
            raise InputError(f"{'.'.join(path)} is for a log, with --user and --item. Drop it.")
