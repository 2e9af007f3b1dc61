"""A PEP 517 backend whose wheel is PARL's own, with the dependency list of requirements.txt.

PARL's published pins contradict every Paddle's, and a requirements file cannot ask for one package
without its dependencies. It can name a folder to build: this one. PARL's code is unchanged.
"""

from __future__ import annotations

import argparse
import base64
import hashlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import psutil
from supported_python import require_supported_python

PARL = "parl==2.2.1"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")

_PIP_COMMANDS = {"install", "download", "wheel"}
_SOURCE_SWITCHES = ("--no-index", "--isolated")
_SOURCE_OPTIONS = (
    ("--index-url", "--index", "-i"),
    ("--extra-index-url",),
    ("--find-links", "-f"),
    ("--trusted-host",),
    ("--proxy",),
    ("--cert",),
    ("--client-cert",),
    ("--timeout", "--default-timeout"),
    ("--retries",),
)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    require_supported_python()
    with tempfile.TemporaryDirectory() as folder:
        published = download(Path(folder))
        repack(published, Path(wheel_directory, published.name), read_requirements())
    return published.name


def read_requirements() -> list[str]:
    lines = REQUIREMENTS.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def download(folder: Path) -> Path:
    arguments, working_directory = calling_pip()
    command = [sys.executable, "-m", "pip", "download", PARL, "--no-deps", "--only-binary=:all:"]
    command += ["--dest", str(folder), "--disable-pip-version-check", *source_options(arguments)]
    if subprocess.run(command, cwd=working_directory, check=False).returncode != 0:
        sys.exit(
            f"Could not download {PARL}. If you use a mirror, name it with `pip install -i URL` "
            "or `pip config set global.index-url URL`."
        )
    return next(folder.glob("*.whl"))


def calling_pip() -> tuple[list[str], str | None]:
    """The command line and working directory of the pip that started this build.

    Our own pip inherits a mirror set in a file or the environment, but pip tells a backend nothing
    of `-i URL`. The caller is the parent, or the grandparent behind a Windows launcher.
    """
    try:
        for ancestor in psutil.Process().parents()[:2]:
            arguments = ancestor.cmdline()
            if _PIP_COMMANDS.intersection(arguments):
                return arguments[1:], ancestor.cwd()
    except psutil.Error:
        pass
    return [], None


def source_options(pip_arguments: list[str]) -> list[str]:
    """Those of pip's arguments that say where packages come from and how to reach them."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for switch in _SOURCE_SWITCHES:
        parser.add_argument(switch, dest=switch, action="store_true")
    for spellings in _SOURCE_OPTIONS:
        parser.add_argument(*spellings, dest=spellings[0], action="append", default=[])
    given = vars(parser.parse_known_args(pip_arguments)[0])
    switches = [switch for switch in _SOURCE_SWITCHES if given[switch]]
    return switches + [f"{name}={value}" for name, *_ in _SOURCE_OPTIONS for value in given[name]]


def repack(published: Path, repacked: Path, requirements: list[str]) -> None:
    with zipfile.ZipFile(published) as source, zipfile.ZipFile(repacked, "w") as target:
        record_lines = []
        for member in source.infolist():
            content = source.read(member)
            if member.filename.endswith(".dist-info/RECORD"):
                record = member
                continue
            if member.filename.endswith(".dist-info/METADATA"):
                content = with_requirements(content.decode(), requirements).encode()
            target.writestr(member, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record_lines.append(f"{member.filename},sha256={digest.decode()},{len(content)}\n")
        target.writestr(record, "".join(record_lines) + f"{record.filename},,\n")


def with_requirements(metadata: str, requirements: list[str]) -> str:
    header, _, description = metadata.partition("\n\n")
    fields = [line for line in header.splitlines() if not line.startswith("Requires-Dist:")]
    fields += [f"Requires-Dist: {requirement}" for requirement in requirements]
    return "\n".join(fields) + "\n\n" + description
