"""`kinference serve`."""

from __future__ import annotations

import logging
import os
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

import click

from kinference.cli.options import Decorator, device_option, precision_option, threads_option
from kinference.cli.text_options import POSITIVE, language_options
from kinference.errors import UnsupportedError
from kinference.serve.options import MEBIBYTE, Limits, Loading, Network

_PACKAGES = ("fastapi", "uvicorn", "httptools", "pydantic_core", "prometheus_client")
_KEY_VARIABLE = "KINFERENCE_API_KEY"
_SECONDS = click.FloatRange(0, 86400, min_open=True)


def _limit(name: str, help: str, kind: click.ParamType = POSITIVE) -> Decorator:
    default = getattr(Limits, name.replace("-", "_"))
    return click.option(f"--{name}", type=kind, default=default, help=f"{help} Default: {default}.")


def _size_limit(name: str, help: str) -> Decorator:
    default = getattr(Limits, name.replace("-", "_")) // MEBIBYTE
    return click.option(
        f"--{name}",
        type=click.FloatRange(0.001, 2**20),
        metavar="MIB",
        default=default,
        callback=lambda context, option, size: round(size * MEBIBYTE),
        help=f"{help} Default: {default}.",
    )


@click.command()
@click.argument("models", metavar="[NAME=]MODEL...", nargs=-1, required=True)
@click.option("--host", default=Network.host, help=f"The address to listen on. Default: {Network.host}.")
@click.option("--port", type=click.IntRange(0, 65535), default=Network.port, help="Default: 8000. 0 picks one.")
@click.option("--api-key", metavar="KEY", help=f"Require this key. Other users cannot see it in {_KEY_VARIABLE}.")
@click.option("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback without a key.")
@click.option("--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Another name for loopback.")
@click.option(
    "--allow-origin", "allowed_origins", metavar="URL", multiple=True, help="Let this site's pages call."
)
@_size_limit("max-body", "The largest request with tensors.")
@_size_limit("max-text-body", "The largest request with text.")
@_limit("max-texts", "The most texts, lines or choices in a request.")
@_limit("max-prompt-tokens", "The most tokens in a text.")
@_limit("max-new-tokens", "The most tokens in a result.")
@_limit("max-beams", "The most beams, or choices for a prompt.", click.IntRange(1, 1024))
@_limit("max-queue", "The most requests that a model holds, waiting or running.")
@_limit("batch-size", "The most texts that a model generates, or calls that it loops in, at once.")
@_limit("client-timeout", "Seconds for a client to send a request, or to take an answer.", _SECONDS)
@_limit("drain-timeout", "Seconds to finish the open requests after SIGTERM.", _SECONDS)
@click.option("--pooling", help="Serve embeddings with this pooling, such as mean or cls.")
@click.option("--normalize/--no-normalize", default=None, help="Embeddings of length 1. Default: the model's.")
@click.option("--max-length", type=POSITIVE, help="The most tokens of a text to embed. Default: the model's.")
@language_options
@precision_option
@device_option
@threads_option
def serve(models: tuple[str, ...], **options: Any) -> None:
    """Serve models over HTTP, to clients of the Open Inference Protocol, OpenAI's API and LibreTranslate's."""
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise UnsupportedError(f'serve needs {", ".join(missing)}: pip install "kinference[serve]"')
    from kinference.serve.catalog import named_sources
    from kinference.serve.refusal import log
    from kinference.serve.server import Server

    if options["api_key"] is None:  # click would take an empty variable for none, and serve without a key
        options["api_key"] = os.environ.get(_KEY_VARIABLE)
    network, loading, limits = (
        kind(**{field.name: options[field.name] for field in fields(kind)}) for kind in (Network, Loading, Limits)
    )
    server = Server(named_sources(models), network, loading, limits)  # type: ignore[arg-type]
    logging.basicConfig(format="kinference: %(message)s")
    log.setLevel(logging.INFO)
    if not server.run_until_stopped():
        os._exit(0)  # Python's own exit would free memory under the running model.
