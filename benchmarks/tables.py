"""`make bench`: measures the manual's tables again, and writes them into its pages.

A table stands between `<!-- bench: SCRIPT WORDS -->` and `<!-- end -->`. One that takes
over ten minutes is marked `long bench`.
"""

import argparse
import contextlib
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil
from measure import ROOT, SKIPPED

BLOCK = re.compile(r"<!-- (long )?bench: (.+?) -->\n.*?<!-- end -->", re.DOTALL)
QUICK = (
    "update.py",
    "growth.py start_up",
    "interfaces.py single teams --quick --algorithms dqn a3c ppo qmix mappo",
    "realtime.py fast_ticks http --seconds 4",
)


def machine() -> str:
    name = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("ascii"))[0]
    python = platform.python_version()
    return f"{psutil.cpu_count()} cores of {name}, {platform.system()}, Python {python}"


def output_of(words: str) -> str | None:
    """None if the table cannot be measured here."""
    print(f"\n{words}", flush=True)
    script, *arguments = words.split()
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    if result.returncode == SKIPPED:
        return None
    result.check_returncode()
    print(result.stdout, flush=True)
    return result.stdout.strip()


def rewrite(page: Path, options: argparse.Namespace) -> None:
    """After each table, so that stopping loses only the one under way."""
    for long, words in BLOCK.findall(page.read_text("utf-8")):
        is_due = words.startswith(tuple(options.only)) if options.only else options.long or not long
        if is_due and (table := output_of(words)):
            caption = f"Measured by `benchmarks/{words}` on {machine()}."
            block = f"<!-- {long}bench: {words} -->\n{table}\n\n{caption}\n<!-- end -->"
            text = page.read_text("utf-8")
            old = next(found[0] for found in BLOCK.finditer(text) if found[2] == words)
            page.write_text(text.replace(old, block), "utf-8", newline="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the tables whose command starts so: realtime")
    parser.add_argument("--quick", action="store_true", help="print a few; needs no peers")
    parser.add_argument("--long", action="store_true", help="also those that take hours in all")
    options = parser.parse_args()
    for words in QUICK if options.quick else ():
        output_of(words)
    for page in () if options.quick else sorted((ROOT / "docs").glob("*.md")):
        rewrite(page, options)
