"""The wheel, the editable install and the repacking of PARL, built offline from a copy."""

import email
import functools
import http.server
import importlib
import os
import shutil
import site
import subprocess
import sys
import threading
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from wheel.wheelfile import WheelFile

from parl_agents import __version__, devices
from parl_agents.compile.trace import TRACEABLE_PADDLE

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ("models", "algorithms")
PARL_WHEEL = "parl-2.2.1-py3-none-any.whl"
PARL_METADATA = """\
Metadata-Version: 2.1
Name: parl
Version: 2.2.1
Requires-Dist: grpcio (==1.37.0)
Requires-Dist: protobuf (<=3.20.0,>=3.14.0)

Requires-Dist: is also a line of the description
"""


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project as git leaves it on Windows: its symlinks are text files."""
    copy = tmp_path / "checkout"
    ignore = shutil.ignore_patterns("__pycache__", *LAYERS)
    for folder in ("parl_agents", "install", *LAYERS):
        shutil.copytree(ROOT / folder, copy / folder, ignore=ignore)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    for layer in LAYERS:
        (copy / "parl_agents" / layer).write_text(f"../{layer}")
    for name in ("parl_agents/presets/sample.yaml", "train/__init__.py", "tests/__init__.py"):
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).touch()
    return copy


class Environment:
    """An empty virtual environment, whose builds borrow this one's setuptools as pip's would."""

    def __init__(self, folder):
        builder = venv.EnvBuilder(symlinks=os.name != "nt")
        builder.create(folder)
        self.folder = folder
        self.python = builder.ensure_directories(folder).env_exe
        self.site_packages = next(folder.glob("**/site-packages"))

    def pretend_installed(self, name, version="2.6.2"):
        folder = self.site_packages / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def run(self, code, cwd, **variables):
        command = [self.python, "-c", code]
        env = os.environ | variables
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)

    def try_build(self, source, hook="build_wheel", backend="setuptools.build_meta"):
        code = f"import {backend} as backend; backend.{hook}({str(self.folder / 'dist')!r})"
        return self.run(code, source, PYTHONPATH=os.pathsep.join(site.getsitepackages()))

    def build(self, *arguments):
        result = self.try_build(*arguments)
        assert result.returncode == 0, result.stderr
        return next(self.folder.glob("dist/*.whl"))


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture
def backend_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "install" / "parl")
    return importlib.import_module


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [name] = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        return email.message_from_bytes(archive.read(name))


def paddles_required_by(wheel):
    requirements = metadata_of(wheel).get_all("Requires-Dist")
    return [line.replace(" ", "") for line in requirements if line.startswith("paddle")]


def test_wheel_holds_one_package_with_the_layers_inside(checkout, environment):
    wheel = environment.build(checkout)
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    tops = {name.split("/")[0] for name in names}
    assert tops == {"parl_agents", f"parl_agents-{__version__}.dist-info"}
    inside = ("models/__init__.py", "algorithms/__init__.py", "py.typed", "presets/sample.yaml")
    assert names >= {f"parl_agents/{name}" for name in inside}
    [paddle] = map(Requirement, paddles_required_by(wheel))
    kept = [devices.OLDEST_PADDLE, "3.0.0", f"{TRACEABLE_PADDLE}.1"]
    assert paddle.name == devices.CPU_BUILD
    assert list(paddle.specifier.filter(["2.6.1", *kept, "3.4.0"])) == kept


@pytest.mark.parametrize(
    "found", [("paddlepaddle-gpu", "2.6.2"), ("paddlepaddle", "3.4.0"), ("paddlepaddle", "0.0.0")]
)
def test_a_paddle_outside_the_range_is_not_replaced(checkout, environment, found):
    environment.pretend_installed(*found)
    assert paddles_required_by(environment.build(checkout)) == []


def test_gpu_requirements_leave_the_cpu_build_out_of_an_empty_environment(checkout, environment):
    wheel = environment.build(checkout / "install/gpu", "build_editable", "checkout_for_gpu")
    assert paddles_required_by(wheel) == []
    lines = (ROOT / "requirements-gpu.txt").read_text(encoding="utf-8").splitlines()
    assert {devices.REQUIREMENTS[devices.GPU_BUILD], "-e ./install/gpu"} <= set(lines)


def test_gpu_requirements_refuse_to_overwrite_the_cpu_build(checkout, environment):
    environment.pretend_installed("paddlepaddle")
    result = environment.try_build(checkout / "install/gpu", "build_editable", "checkout_for_gpu")
    assert result.returncode == 1
    assert "pip uninstall -y paddlepaddle" in result.stderr


def test_editable_install_exposes_only_the_package(checkout, environment):
    with zipfile.ZipFile(environment.build(checkout, "build_editable")) as archive:
        archive.extractall(environment.site_packages)
    names = ["parl_agents.models", "parl_agents.algorithms", *LAYERS, "train", "tests", "install"]
    code = f"from importlib.util import find_spec\nfor name in {names}:\n"
    code += "    spec = find_spec(name); print(spec and spec.origin)"
    result = environment.run(code, environment.folder, PYTHONPATH="")
    in_checkout = [str(checkout / layer / "__init__.py") for layer in LAYERS]
    assert result.stdout.splitlines() == in_checkout + ["None"] * 5, result.stderr


@pytest.fixture
def mirror(tmp_path):
    """The address of an index on loopback that holds a stand-in for PARL's wheel."""
    project = tmp_path / "mirror" / "parl"
    project.mkdir(parents=True)
    with WheelFile(project / PARL_WHEEL, "w") as wheel:
        wheel.writestr("parl/__init__.py", "from_the_mirror = True\n")
        wheel.writestr("parl-2.2.1.dist-info/METADATA", PARL_METADATA)
        wheel.writestr("parl-2.2.1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("named_in", ["command line", "environment", "file"])
def test_parl_is_repacked_from_the_users_mirror(named_in, mirror, tmp_path):
    # The file always names a local index, so that a failure cannot reach for the public one.
    configured = mirror if named_in == "file" else f"{mirror}/empty"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {configured}\nextra-index-url =\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env |= {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    command += ["--disable-pip-version-check", str(ROOT / "install" / "parl")]
    if named_in == "command line":
        command += ["-i", mirror]
    if named_in == "environment":
        env["PIP_INDEX_URL"] = mirror

    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    with WheelFile(tmp_path / PARL_WHEEL) as wheel:  # Checks each file against RECORD.
        contents = {name: wheel.read(name) for name in wheel.namelist()}
    assert contents["parl/__init__.py"] == b"from_the_mirror = True\n"
    metadata = metadata_of(tmp_path / PARL_WHEEL)
    requirements = metadata.get_all("Requires-Dist")
    assert [line for line in requirements if line.startswith(("grpcio", "protobuf"))] == [
        "protobuf>=3.20.2,<=3.20.3",
        "grpcio",
    ]
    assert metadata.get_payload() == "Requires-Dist: is also a line of the description\n"


@pytest.mark.parametrize(
    ("arguments", "forwarded"),
    [
        ("-m pip install -U -r requirements-cpu.txt --force-reinstall --target x", ""),
        ("install -iA -r r.txt --trusted-host B", "--index-url=A --trusted-host=B"),
        ("--proxy P install --index-url=A", "--index-url=A --proxy=P"),
        ("install -f A --no-index -f B", "--no-index --find-links=A --find-links=B"),
    ],
)
def test_only_pips_source_options_are_forwarded(backend_module, arguments, forwarded):
    assert backend_module("repack_parl").source_options(arguments.split()) == forwarded.split()


@pytest.mark.parametrize("minor", [9, 13])
def test_unsupported_python_is_refused_before_any_download(backend_module, monkeypatch, minor):
    backend = backend_module("repack_parl")
    monkeypatch.delattr(backend, "download")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, minor, 0))
        with pytest.raises(SystemExit, match=rf"3\.10 to 3\.12, and this is Python 3\.{minor}\."):
            backend.build_wheel("unused")
