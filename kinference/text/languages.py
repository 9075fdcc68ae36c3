"""Which languages a model translates between, and how its config files say to ask for them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kinference.errors import InputError

_TASK_NAME = re.compile(r"translation_(.+)_to_(.+)")


class Task(NamedTuple):
    """`source` and `target` are None where the model does not say."""

    source: str | None
    target: str | None
    prefix: str
    settings: dict[str, Any]


def choose_task(
    config: Mapping[str, Any],
    tokenizer_config: Mapping[str, Any],
    source: str | None,
    target: str | None,
    prefix: str | None,
) -> Task:
    """The one task that fits the languages given. With a prefix, they need not be any that the model names."""
    for name, value in {"source": source, "target": target, "prefix": prefix}.items():
        if value is not None and not isinstance(value, str):
            raise InputError(f"{name} must be a string, not {type(value).__name__}")
    tasks = named_tasks(config, tokenizer_config)
    fitting = [task for task in tasks if _fits(source, task.source) and _fits(target, task.target)]
    if prefix is not None:
        if len(fitting) > 1:
            fitting = [task for task in fitting if task.prefix.strip() == prefix.strip()]
        return fitting[0]._replace(prefix=prefix) if fitting else Task(source, target, prefix, {})
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise InputError(f"choose a source and a target language; the model translates {_listed(fitting)}")
    if source is None and target is None:
        return Task(None, None, config.get("prefix") or "", {})
    asked = " ".join(f"{word} {name!r}" for word, name in (("from", source), ("to", target)) if name is not None)
    if tasks:
        raise InputError(f"the model does not translate {asked}; it translates {_listed(tasks)}")
    raise InputError(
        f"the model names no languages, so it cannot be asked to translate {asked}; "
        "leave the languages out, or give the prefix that it expects"
    )


def named_tasks(config: Mapping[str, Any], tokenizer_config: Mapping[str, Any]) -> list[Task]:
    tasks = []
    for name, parameters in (config.get("task_specific_params") or {}).items():
        if pair := _TASK_NAME.fullmatch(name):
            settings = {key: value for key, value in parameters.items() if key != "prefix"}
            tasks.append(Task(pair[1], pair[2], parameters.get("prefix") or "", settings))
    source, target = tokenizer_config.get("source_lang"), tokenizer_config.get("target_lang")
    if not tasks and source and target:
        tasks.append(Task(source, target, config.get("prefix") or "", {}))
    return tasks


def _fits(asked: str | None, named: str | None) -> bool:
    return asked is None or asked.lower() == str(named).lower()


def _listed(tasks: list[Task]) -> str:
    return ", ".join(f"{task.source} to {task.target}" for task in tasks)
