"""`kinference profile`."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import kinference as ki
from kinference.cli.display import counted
from kinference.cli.lines import read_lines
from kinference.cli.options import feed_options, load_options, precision_option, threads_option
from kinference.cli.run import given_feed
from kinference.cli.text_options import (
    POSITIVE,
    batch_size_option,
    given,
    language_options,
    search_options,
    vocabulary_options,
)
from kinference.errors import InputError
from kinference.execution.profile import VIEWS

_FILE_TO_WRITE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)
_FOR_ANY = {"model", "runs", "views", "top", "json_file", "trace_file", "precision", "device", "threads"}
_FOR_ONE_CALL = {"more_files", "files", "texts", "tokenizer", "outputs", "external_data_folder"}
_FOR_TRANSLATION = {"source", "target", "prefix"}


@click.command()
@click.argument("model", metavar="MODEL")
@click.argument("more_files", metavar="[[NAME=]FILE]...", nargs=-1)
@feed_options
@click.option("--generate", "prompts", metavar="PROMPT", multiple=True, help="Profile a generation; repeatable.")
@click.option("--translate", "lines", type=click.Path(path_type=Path), help="Profile the translation of a file.")
@click.option("--runs", type=POSITIVE, help="Timed runs. Default: 10, or 1 with --generate or --translate.")
@click.option("--by", "views", type=click.Choice(VIEWS), multiple=True, help="A table to show. Default: all.")
@click.option("--top", type=POSITIVE, default=10, help="Operators and nodes to list. Default: 10.")
@click.option("--json", "json_file", type=_FILE_TO_WRITE, help="Write all figures to this file.")
@click.option("--trace", "trace_file", type=_FILE_TO_WRITE, help="Write a Chrome trace to this file.")
@language_options
@batch_size_option
@search_options
@vocabulary_options
@precision_option
@load_options
@threads_option
def profile(**options: Any) -> None:
    """Show where the time goes: by stage, by operator and by node.

    Give the inputs of one call as for `run`, or an export's folder with --generate or --translate.
    """
    _check_usage(options)
    loading = {name: options[name] for name in ("device", "precision", "threads")}
    if options["prompts"] or options["lines"]:
        taken = _profile_text(loading, **{name: options[name] for name in options.keys() - _FOR_ONE_CALL})
    elif Path(options["model"], "encoder_model.onnx").is_file():
        raise click.UsageError("give --translate or --generate for an encoder and a decoder, or name one's file")
    else:
        source, files = options["model"], options["files"] + options["more_files"]
        model = ki.load(source, external_data_folder=options["external_data_folder"], **loading)
        feed = given_feed(source, model, files, options["texts"], options["tokenizer"])
        taken = model.profile(feed, options["runs"] or 10, list(options["outputs"]) or None)

    for path, content in ((options["json_file"], taken.to_json), (options["trace_file"], taken.to_chrome_trace)):
        if path is not None:
            path.write_text(content() + "\n", encoding="utf-8")
    for view in options["views"] or VIEWS:
        click.echo(taken.table(view, None if view == "stage" else options["top"]) + "\n")
    click.echo(f"The times are means over {counted(taken.runs, 'run')}.")
    if options["trace_file"] and taken.dropped_events:
        click.echo(f"The trace has the first {len(taken.events)} events, and leaves out {taken.dropped_events}.")


def _check_usage(options: dict[str, Any]) -> None:
    if options["lines"]:
        work, unused = "--translate", _FOR_ONE_CALL | {"prompts"}
    elif options["prompts"]:
        work, unused = "--generate", _FOR_ONE_CALL | _FOR_TRANSLATION
    else:
        work, unused = "", options.keys() - _FOR_ANY - _FOR_ONE_CALL
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in unused and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            name = "an input file" if isinstance(option, click.Argument) else option.opts[0]
            raise click.UsageError(
                f"{name} does not go with {work}" if work else f"{name} needs --generate or --translate"
            )
    for path in filter(None, (options["json_file"], options["trace_file"])):
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {path.parent}")


def _profile_text(
    loading: dict[str, Any],
    model: str,
    prompts: tuple[str, ...],
    lines: Path | None,
    source: str | None,
    target: str | None,
    prefix: str | None,
    vocabulary: list[int] | None,
    shortlist: bool,
    runs: int | None,
    **others: Any,
) -> ki.Profile:
    from kinference.text import profiling
    from kinference.text.generator import Generator
    from kinference.text.translator import Translator

    settings = given({name: others[name] for name in others.keys() - _FOR_ANY})
    loading = {**loading, "vocabulary": vocabulary, "shortlist": shortlist}
    if lines is None:
        generator = Generator(model, **loading)
        generate = partial(generator.generate, list(prompts), reuse=False, **settings)
        generate(max_new_tokens=2)  # the warm-up
        return profiling.profile(generate, generator, runs or 1)
    texts = read_lines(lines)
    translator = Translator(model, source, target, prefix, **loading)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        translator.translate(texts[:1], **settings)  # the warm-up
        return profiling.profile(partial(translator.translate, texts, **settings), translator, runs or 1)
