"""The command line. It imports JAX only once it has something to run."""

import argparse
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="jaxsmo", description="Support vector machines trained with SMO, in JAX.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="train on two rings of points, and compare with the NumPy reference")
    parser.parse_args(arguments)

    from jaxsmo import demo

    demo.run()
