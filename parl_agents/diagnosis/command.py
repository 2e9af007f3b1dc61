"""The flags of `parl-agents diagnose`."""

import argparse
import json

from parl_agents.diagnosis.report import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder; it may still be training")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print JSON")


def main(run: str, as_json: bool = False) -> None:
    diagnosis = diagnose(run)
    findings = [finding._asdict() for finding in diagnosis.findings]
    print(json.dumps({"findings": findings}) if as_json else diagnosis)
