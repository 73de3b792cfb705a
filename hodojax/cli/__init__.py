"""The `hodojax` command: arguments, progress and messages."""

from hodojax.cli.app import main

__all__ = ["main"]
