"""Checks operators against ONNX Runtime, through `npu compile` and through the provider."""

import argparse

import generated
import node_tests
import regressions
from common import run_main


def main() -> bool:
    parser = argparse.ArgumentParser(prog="scripts/operators", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    node_tests.add_options(commands.add_parser("nodes", help="run ONNX's node tests"), "both")
    generated.add_options(commands.add_parser("graphs", help="run seeded small graphs"))
    regressions.add_options(commands.add_parser("cases", help="run the cases of past faults"))
    arguments = parser.parse_args()
    runners = {"nodes": node_tests.run, "graphs": generated.run, "cases": regressions.run}
    return runners[arguments.command](arguments)


if __name__ == "__main__":
    run_main("operators", main)
