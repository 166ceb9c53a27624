"""The command line. It imports JAX only once it has something to run."""

from jaxsmo.cli.process import main

__all__ = ["main"]
