"""The notebooks' first cell: installs this checkout, with PARL, into the running kernel's Python.

It speaks Chinese, as the notebooks do. Python 3.7, which some hosted notebooks still have, must get
as far as the version check, so newer modules are imported late.
"""

# ruff: noqa: RUF001

from __future__ import annotations

import ast
import importlib
import importlib.util
import os
import runpy
import site
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
INSTALL = ROOT / "install"
CPU_BUILD, GPU_BUILD = "paddlepaddle", "paddlepaddle-gpu"
USABLE_PADDLE, COMPILING_PADDLE = ">=2.6.2,<4", "==3.3.*"
PARL = "parl==2.2.1"


class SetupError(Exception):
    """Stops "Run all", and shows as its message alone."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


def prepare() -> None:
    require_supported_python()
    before = installed_versions()
    paddle = paddle_requirement(before)
    wanted = [paddle, *setup_constant("DEPENDENCIES")]
    missing = unmet([*wanted, PARL, *listed_requirements()], before)
    if missing or not imports_this_checkout():
        print("需要安装：" + ", ".join(missing or ["parl-agents"]))
        print("可能要几分钟，请稍候。", flush=True)
        loaded = loaded_packages()
        try:
            install(wanted if missing else [])
        finally:  # A pip that failed or was interrupted may have replaced some packages.
            now = installed_versions()
            stale_packages().update(name for name in loaded if now.get(name) != before[name])
    if stale_packages():
        raise SetupError(
            f"安装完成，但内核里还留着旧版的 {', '.join(sorted(stale_packages()))}。\n"
            "请重启内核（Kernel → Restart），再从第一格开始运行。"
        )
    versions = installed_versions()
    found = [f"{name} {versions[name]}" for name in (paddle_build(versions), "parl", "protobuf")]
    print(f"环境已就绪：{', '.join(found)}")


def require_supported_python() -> None:
    limits = runpy.run_path(str(INSTALL / "parl" / "supported_python.py"))
    versions = (limits["OLDEST"], limits["NEWEST"], sys.version_info[:2])
    if not versions[0] <= versions[2] <= versions[1]:
        oldest, newest, found = (f"{major}.{minor}" for major, minor in versions)
        raise SetupError(f"需要 Python {oldest} 到 {newest}，而这个内核是 {found}。请换一个内核。")


def installed_versions() -> dict[str, str]:
    """Where a name is in two folders, the one that an import finds first."""
    from importlib import metadata

    importlib.invalidate_caches()
    versions: dict[str, str] = {}
    for distribution in metadata.distributions():
        fields = distribution.metadata
        if "Name" in fields:  # An interrupted pip can leave a folder that has none.
            versions.setdefault(canonical(fields["Name"]), fields["Version"])
    return versions


def canonical(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def paddle_build(versions: dict[str, str]) -> str:
    if CPU_BUILD in versions and GPU_BUILD in versions:
        raise SetupError(
            "这里同时装着 Paddle 的 CPU 版和 GPU 版，两者会互相覆盖。请先运行\n"
            f"  %pip uninstall -y {CPU_BUILD} {GPU_BUILD}\n"
            "要用 GPU 就再装回 GPU 版，然后重启内核，重新运行这一格。"
        )
    return GPU_BUILD if GPU_BUILD in versions else CPU_BUILD


def paddle_requirement(versions: dict[str, str]) -> str:
    """A usable Paddle is pinned, so that pip keeps it and fits the other packages to it."""
    build = paddle_build(versions)
    is_own_build = versions.get(build) == "0.0.0"  # As Paddle's development branch calls itself.
    if is_own_build or not unmet([build + USABLE_PADDLE], versions):
        return f"{build}=={versions[build]}"
    return build + (USABLE_PADDLE if build == GPU_BUILD else COMPILING_PADDLE)


def setup_constant(name: str) -> Any:
    statements = ast.parse((ROOT / "setup.py").read_text(encoding="utf-8")).body
    assigned = {s.targets[0].id: s.value for s in statements if isinstance(s, ast.Assign)}
    return ast.literal_eval(assigned[name])


def listed_requirements() -> list[str]:
    """The named packages of the requirements files, without their folders and options."""
    files = (INSTALL / "common.txt", INSTALL / "parl" / "requirements.txt")
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    return [line for line in lines if line[:1].isalpha()]


def unmet(requirements: list[str], versions: dict[str, str]) -> list[str]:
    from packaging.requirements import Requirement  # ipykernel depends on it.

    def is_met(requirement: Requirement) -> bool:
        if requirement.marker and not requirement.marker.evaluate():
            return True
        version = versions.get(canonical(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)

    return [line for line in requirements if not is_met(Requirement(line))]


def imports_this_checkout() -> bool:
    spec = importlib.util.find_spec("parl_agents")
    return bool(spec and spec.origin and Path(spec.origin).resolve().parents[1] == ROOT)


def install(requirements: list[str]) -> None:
    """Not from requirements-cpu.txt, which leaves pip free to change Paddle's version."""
    if requirements:
        is_gpu = any(line.startswith(GPU_BUILD) for line in requirements)
        zlib_first = ["./install/zlib_first"] if is_gpu else []
        pip_install("-r", "install/common.txt", *requirements, *zlib_first)
    pip_install("--no-deps", "-e", ".")
    # Python looks for an editable install, and for a new user folder, only when it starts.
    user_folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and os.path.isdir(user_folder) and user_folder not in sys.path:
        places = (i for i, folder in enumerate(sys.path) if folder in site.getsitepackages())
        sys.path.insert(next(places, len(sys.path)), user_folder)
    importlib.invalidate_caches()
    if "parl_agents" not in sys.modules and not imports_this_checkout():
        sys.path.append(str(ROOT))
    if not imports_this_checkout():
        stale_packages().add("parl-agents")


def pip_install(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", *arguments]
    lines = []
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as pip:
        for line in pip.stdout:
            lines.append(line)
            if line.startswith(("Collecting", "Installing collected", "Successfully installed")):
                print(line.partition(" (from ")[0].rstrip(), flush=True)
    if pip.returncode:
        raise SetupError(
            "".join(lines[-25:])
            + "\npip 安装失败，上面是它最后的输出。如果是网络问题，可以先运行\n"
            "  %env PIP_INDEX_URL=镜像地址\n再重新运行这一格。"
        )


def loaded_packages() -> set[str]:
    from importlib import metadata

    files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    return {
        canonical(package.metadata["Name"])
        for package in metadata.distributions()
        if any(str(package.locate_file(file)) in files for file in package.files or ())
    }


def stale_packages() -> set[str]:
    """Those that this kernel still holds in a version that is no longer the installed one.

    The set is kept on `sys`, since each run of the cell loads this file anew.
    """
    return vars(sys).setdefault("_parl_agents_stale_packages", set())
