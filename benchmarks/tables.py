"""`make bench`: measures the manual's tables again, and writes them into its pages.

A table stands between `<!-- bench: SCRIPT WORDS -->` and `<!-- end -->`.
"""

import argparse
import contextlib
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil
from measure import ROOT

BLOCK = re.compile(r"<!-- bench: (.+?) -->\n.*?<!-- end -->", re.DOTALL)
QUICK = (
    "update.py",
    "growth.py start_up",
    "interfaces.py single teams --quick",
    "realtime.py fast_ticks http --seconds 4",
)


def machine() -> str:
    name = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("ascii"))[0]
    python = platform.python_version()
    return f"{psutil.cpu_count()} cores of {name}, {platform.system()}, Python {python}"


def output_of(words: str) -> str:
    print(f"\n{words}", flush=True)
    script, *arguments = words.split()
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT)
    print(result.stdout, flush=True)
    return result.stdout.strip()


def rewrite(page: Path, wanted: list[str]) -> None:
    """After each table, so that stopping loses only the one under way."""
    for words in BLOCK.findall(page.read_text("utf-8")):
        if not wanted or any(words.startswith(start) for start in wanted):
            caption = f"Measured by `benchmarks/{words}` on {machine()}."
            block = f"<!-- bench: {words} -->\n{output_of(words)}\n\n{caption}\n<!-- end -->"
            text = page.read_text("utf-8")
            old = next(found[0] for found in BLOCK.finditer(text) if found[1] == words)
            page.write_text(text.replace(old, block), "utf-8", newline="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wanted", nargs="*", help="only tables whose command starts so: realtime")
    parser.add_argument("--quick", action="store_true", help="print a few; needs no peers")
    options = parser.parse_args()
    for words in QUICK if options.quick else ():
        output_of(words)
    for page in () if options.quick else sorted((ROOT / "docs").glob("*.md")):
        rewrite(page, options.wanted)
