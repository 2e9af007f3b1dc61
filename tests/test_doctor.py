"""The doctor on this environment, on broken libraries, and on scripted answers from its probes."""

import io
import sys

import pytest

from parl_agents import devices, doctor
from parl_agents.doctor import probes, report
from parl_agents.doctor.probes import Outcome
from parl_agents.teams import sc2_setup

DESCRIPTORS_ERROR = "TypeError: Descriptors cannot be created directly."


def test_this_environment_is_healthy_but_for_an_absent_card(capsys):
    status = doctor.main()
    checks, *troubles = capsys.readouterr().out.split("\nTrouble ")
    assert sys.executable in checks
    for module in ("paddle", "google.protobuf", "onnxruntime"):
        assert report._folder_without_import(module) in checks
    assert "Paddle's check  passed" in checks
    assert "cpu             known-answer test passed" in checks
    assert [trouble for trouble in troubles if "Paddle sees no GPU" not in trouble] == []
    assert status == len(troubles)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("print('noise'); raise ImportError('no libgomp')", "ImportError: no libgomp"),
        ("import os; os.write(2, b'bad \\xff'); os._exit(7)", "the process died (status 7)\nbad �"),
    ],
)
def test_probe_survives_a_broken_library(tmp_path, monkeypatch, source, error):
    (tmp_path / "broken.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert probes.run(probes.version_and_folder, "broken") == Outcome(error=error)


def test_probe_gives_up_on_a_library_that_hangs(tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text("import time; time.sleep(60)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(probes, "TIME_LIMIT_SECONDS", 0.3)
    assert probes.run(probes.version_and_folder, "hangs").error == "no answer in 0.3 seconds"


class Patient:
    """A healthy CPU install, until a test changes its versions or its probes' answers."""

    def __init__(self):
        self.versions = {"parl": "2.2.1", "google.protobuf": "3.20.3"}
        self.answers = {}
        self.paddle_trouble = None

    def run(self, probe, *arguments):
        healthy = ("1.0", "/库") if probe is probes.version_and_folder else None
        return self.answers.get((probe, *arguments), Outcome(healthy))

    def fails_to_import(self, module, error):
        self.answers[probes.version_and_folder, module] = Outcome(error=error)


@pytest.fixture
def patient(monkeypatch):
    patient = Patient()
    monkeypatch.setitem(sys.modules, "smac", None)
    monkeypatch.setattr(probes, "run", patient.run)
    monkeypatch.setattr(report, "_recorded_version", patient.versions.get)
    monkeypatch.setattr(devices, "paddle_trouble", lambda: patient.paddle_trouble)
    monkeypatch.setattr(devices, "paddle_builds", lambda: {devices.CPU_BUILD: "3.3.1"})
    return patient


@pytest.fixture
def only_trouble(capsys):
    def examine():
        assert doctor.main() == 1
        _, trouble = capsys.readouterr().out.split("\nTrouble ")
        return trouble

    return examine


def test_healthy_install_on_a_console_that_cannot_show_its_path(patient, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", console)
        assert doctor.main() == 0
    assert b"No trouble found." in console.buffer.getvalue()


@pytest.mark.parametrize("parl_raises", [True, False])
def test_new_protobuf_beside_parl(patient, only_trouble, parl_raises):
    patient.versions["google.protobuf"] = "5.29.0"
    if parl_raises:
        patient.fails_to_import("parl", DESCRIPTORS_ERROR)
    trouble = only_trouble()
    assert "protobuf is 5.29.0, and 3.20.3 is needed" in trouble
    assert 'pip install "protobuf>=3.20.2,<=3.20.3"' in trouble


def test_protobuf_of_the_older_guides(patient, only_trouble):
    patient.versions["google.protobuf"] = "3.19.0"
    patient.fails_to_import("onnx", "ImportError: no 'builder' in 'google.protobuf.internal'")
    assert "protobuf is 3.19.0" in only_trouble()


def test_missing_protobuf_is_reported_once(patient, only_trouble):
    del patient.versions["google.protobuf"]
    patient.fails_to_import("google.protobuf", "ModuleNotFoundError: No module named 'google'")
    assert "protobuf is not installed" in only_trouble()


def test_bare_install_is_healthy_without_parl_and_with_any_protobuf(patient, capsys):
    del patient.versions["parl"]
    patient.versions["google.protobuf"] = "5.29.0"
    patient.fails_to_import("parl", "ImportError: PARL is not installed")
    assert doctor.main() == 0
    assert "pip install -r requirements-cpu.txt" in capsys.readouterr().out


@pytest.mark.parametrize("version", ["3.0.0", "3.3.1"])
def test_a_paddle_that_runs_eagerly_is_healthy_but_gets_its_upgrade(
    patient, capsys, monkeypatch, version
):
    monkeypatch.setattr(devices, "paddle_builds", lambda: {devices.CPU_BUILD: version})
    assert doctor.main() == 0
    assert ('"paddlepaddle==3.3.*"' in capsys.readouterr().out) == (version == "3.0.0")


def test_old_parl_beside_the_gpu_build(patient, only_trouble, monkeypatch):
    monkeypatch.setattr(devices, "paddle_builds", lambda: {devices.GPU_BUILD: "2.6.2"})
    patient.versions["parl"] = "1.3.1"
    trouble = only_trouble()
    assert "PARL is 1.3.1, and 2.2.1 is needed" in trouble
    assert "pip install -r requirements-gpu.txt" in trouble


def test_missing_paddle_is_not_blamed_on_parl_too(patient, only_trouble):
    patient.paddle_trouble = "PaddlePaddle is not installed"
    for module in ("paddle", "parl"):
        patient.fails_to_import(module, "ModuleNotFoundError: No module named 'paddle'")
    assert patient.paddle_trouble in only_trouble()


def test_unknown_import_error_is_quoted_with_a_reinstall(patient, only_trouble):
    patient.fails_to_import("onnxruntime", "ImportError: DLL load failed")
    trouble = only_trouble()
    assert "DLL load failed" in trouble
    assert "pip install onnxruntime protobuf==3.20.3" in trouble


@pytest.mark.parametrize(
    ("probe", "outcome"),
    [(probes.paddle_self_check, Outcome(error="wrong")), (probes.cpu_error, Outcome("wrong"))],
)
def test_failed_check_on_the_cpu(patient, only_trouble, probe, outcome):
    patient.answers[(probe,)] = outcome
    assert "| wrong" in only_trouble()


def test_each_card_is_tested_and_a_crash_still_gets_the_cuda_versions(patient, only_trouble):
    patient.answers[(probes.gpu_count,)] = Outcome(2)
    patient.answers[probes.gpu_trouble, "1"] = Outcome(error="the process died (status -11)")
    patient.answers[(probes.cuda_advice,)] = Outcome("wants: CUDA 11.8")
    assert "gpu:1 is not usable: the process died (status -11)\nwants: CUDA 11.8" in only_trouble()


def test_no_smac_is_no_trouble_but_gets_its_fix(patient, capsys):
    assert doctor.main() == 0
    assert sc2_setup.SMAC_ARCHIVE in capsys.readouterr().out


def test_smac_without_the_game_is_a_trouble(patient, only_trouble, monkeypatch):
    monkeypatch.setattr(sc2_setup, "check_installed", lambda: None)
    patient.answers[(probes.starcraft,)] = Outcome(error="UserError: StarCraft II was not found")
    assert only_trouble().startswith("1: StarCraft II was not found")
