"""The command-line interface. Commands import numerical code only when they run, to keep `--help` fast."""

from burstsharp.cli.app import main

__all__ = ["main"]
