"""The command line: commands, progress bars and messages. The work is done in `distclass.pipeline`."""

from distclass.cli.commands import main

__all__ = ["main"]
