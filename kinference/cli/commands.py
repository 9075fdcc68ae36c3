"""The group that holds the subcommands."""

import click

import kinference as ki
from kinference.cli.bench import bench
from kinference.cli.embed import embed
from kinference.cli.generate import generate
from kinference.cli.info import info
from kinference.cli.inspect import inspect
from kinference.cli.profile import profile
from kinference.cli.run import run
from kinference.cli.serve import serve
from kinference.cli.tag import tag
from kinference.cli.translate import translate


@click.group(
    commands=[run, generate, translate, embed, tag, serve, inspect, bench, profile, info],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(ki.__version__, message="kinference %(version)s")
def commands() -> None:
    """Run, inspect and time ONNX models, and generate, translate, embed and tag text with them.

    MODEL is an .onnx file, a folder that holds model.onnx, or hf://owner/repo[/file].
    For text, it is the folder or repository of an export.
    """
