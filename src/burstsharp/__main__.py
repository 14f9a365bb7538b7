"""Entry point of `python -m burstsharp`."""

from burstsharp.cli import main

main()
