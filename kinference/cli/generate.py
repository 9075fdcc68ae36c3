"""`kinference generate`."""

from __future__ import annotations

from typing import Any

import click

from kinference.cli.lines import STANDARD_STREAM, read_lines
from kinference.cli.options import device_option, precision_option, threads_option
from kinference.cli.text_options import given, search_options, vocabulary_options

DEFAULT_NEW_TOKENS = 128


@click.command()
@click.argument("folder", metavar="MODEL")
@click.argument("prompt")
@click.option("--chat", is_flag=True, help="Put the prompt in the model's chat template, as the user's message.")
@click.option("--system", help="A system message for --chat.")
@search_options
@click.option("--sample/--no-sample", "do_sample", default=None, help="The next three options imply --sample.")
@click.option("--temperature", type=float, help="Below 1 is more predictable.")
@click.option("--top-k", type=click.IntRange(min=0), help="Sample from this many of the best tokens.")
@click.option("--top-p", type=float, help="Sample from the best tokens that make up this probability.")
@click.option("--seed", type=click.IntRange(min=0), help="Makes sampling repeatable.")
@click.option("--stop", "stop_strings", metavar="TEXT", multiple=True, help="Stop at this text; repeatable.")
@click.option("--context-tokens", type=click.IntRange(min=1), help="Keep at most this many of the last tokens.")
@vocabulary_options
@precision_option
@device_option
@threads_option
def generate(
    folder: str,
    prompt: str,
    chat: bool,
    system: str | None,
    stop_strings: tuple[str, ...],
    vocabulary: list[int] | None,
    shortlist: bool,
    precision: str,
    device: str,
    threads: int | None,
    **options: Any,
) -> None:
    """Continue PROMPT, and print the new text as it comes. A PROMPT of - is read from standard input."""
    from kinference.text.generator import Generator

    if system is not None and not chat:
        raise click.UsageError("--system needs --chat")
    settings = given({**options, "stop_strings": list(stop_strings) or None})
    if settings.keys() & {"temperature", "top_k", "top_p"}:
        settings.setdefault("do_sample", True)
    text = "\n".join(read_lines(STANDARD_STREAM)) if prompt == "-" else prompt
    messages = [
        {"role": role, "content": content} for role, content in given({"system": system, "user": text}).items()
    ]

    generator = Generator(folder, device, precision, threads, vocabulary, shortlist)
    resolved = generator.settings(**settings)
    if resolved.max_new_tokens is None and resolved.max_length is None:
        settings["max_new_tokens"] = DEFAULT_NEW_TOKENS
    started = False
    try:
        for piece in generator.stream(messages if chat else text, **settings):
            started = True
            click.echo(piece.encode(), nl=False)
    except BaseException:
        if started:
            click.echo()  # so that the error gets a line of its own
        raise
    click.echo()
