"""The `jaxnn` command. Each subcommand imports pandas and JAX itself, so that `--help` answers at once."""

from jaxnn.cli.commands import main

__all__ = ["main"]
