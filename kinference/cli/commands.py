"""The group that holds the subcommands."""

import click

import kinference as ki
from kinference.cli.bench import bench
from kinference.cli.info import info
from kinference.cli.inspect import inspect
from kinference.cli.run import run


@click.group(commands=[run, inspect, bench, info], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(ki.__version__, message="kinference %(version)s")
def commands() -> None:
    """Run, inspect and time ONNX models.

    MODEL is an .onnx file, a folder that holds model.onnx, or hf://owner/repo[/file].
    """
