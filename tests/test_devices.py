"""Device choice and Paddle's health. The GPU here is a mock, which computes on the CPU."""

import subprocess
import sys
from types import SimpleNamespace

import paddle
import pytest

from parl_agents import devices
from parl_agents.errors import UserError

LARGE = 2 * devices.GPU_WORTHWHILE_FLOPS
SMALL = devices.GPU_WORTHWHILE_FLOPS / 2


@pytest.fixture
def gpu_build(monkeypatch):
    """Makes Paddle a CUDA build with two cards, and records the devices that are set."""
    machine = SimpleNamespace(cards=2, devices_set=[])
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: machine.cards)
    monkeypatch.setattr(paddle, "get_device", lambda: "cpu")
    monkeypatch.setattr(paddle, "set_device", machine.devices_set.append)
    monkeypatch.setattr(paddle.version, "cuda", lambda: "11.8")
    monkeypatch.setattr(paddle.version, "cudnn", lambda: "8.6.0")
    monkeypatch.setattr(devices, "_load_library", lambda *names: None)
    monkeypatch.setattr(devices, "_version_from_pip", lambda library: None)
    return machine


@pytest.fixture
def silent_zeros(monkeypatch):
    matmul = paddle.matmul
    monkeypatch.setattr(paddle, "matmul", lambda left, right: matmul(left, right) * 0)


def test_cpu_gives_the_known_answer_even_inside_no_grad():
    with paddle.no_grad():
        assert devices.known_answer_error("cpu") is None


def test_wrong_gradient_under_a_right_product_is_caught(monkeypatch):
    matmul = paddle.matmul
    monkeypatch.setattr(paddle, "matmul", lambda a, b: matmul(a, 2 * b - b.detach()))
    assert devices.known_answer_error("cpu").startswith("a gradient gave")


def test_absent_card_is_an_answer_and_not_a_crash():
    assert devices.known_answer_error("gpu:99") == "Paddle sees no gpu:99"


def test_cuda_error_is_reported_and_the_device_put_back(gpu_build, monkeypatch):
    def fail(left, right):
        raise OSError("CUDA error(209),\n no kernel image")

    monkeypatch.setattr(paddle, "matmul", fail)
    assert "CUDA error(209), no kernel image" in devices.gpu_trouble(1)
    assert gpu_build.devices_set == ["gpu:1", "cpu"]


@pytest.mark.parametrize(
    ("requested", "flops", "chosen"),
    [
        ("cpu", LARGE, "cpu"),
        ("cpu:1", LARGE, "cpu"),
        ("gpu", SMALL, "gpu:0"),
        ("gpu:1", SMALL, "gpu:1"),
        ("auto", SMALL, "cpu"),
        ("auto", LARGE, "gpu:0"),
    ],
)
def test_choice_with_working_cards(gpu_build, requested, flops, chosen):
    assert devices.choose_device(requested, flops)[0] == chosen


@pytest.mark.parametrize("requested", ["cuda", "gpu:", "gpu:-1", "gpu:0,", "cpu:0", "cpu:0,1", ""])
def test_unknown_device_is_refused(requested):
    with pytest.raises(UserError, match="auto, cpu, gpu or gpu:N"):
        devices.choose_device(requested, SMALL)


@pytest.mark.parametrize(
    ("requested", "ranks"),
    [
        ("cpu:3", ["cpu"] * 3),
        ("gpu:2,0", ["gpu:2", "gpu:0"]),
        ("cpu:1", []),
        ("gpu:2", []),
        ("auto", []),
    ],
)
def test_a_number_counts_cpu_ranks_but_names_a_card(requested, ranks):
    assert devices.rank_devices(requested) == ranks


def test_each_of_several_cards_is_tried_and_acting_stays_on_the_cpu(gpu_build, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(paddle.base.core, "ProcessGroupNCCL", object, raising=False)
    assert devices.choose_device("gpu:1,0", SMALL)[0] == "cpu"
    assert gpu_build.devices_set == ["gpu:1", "cpu", "gpu:0", "cpu"]


@pytest.mark.parametrize(
    ("requested", "cause"),
    [("gpu:0,0", "twice"), ("gpu:0,2", "only gpu:0, gpu:1"), ("gpu:0,1", "built with NCCL")],
)
def test_unusable_cards_for_ranks_are_refused(gpu_build, monkeypatch, requested, cause):
    monkeypatch.delattr(paddle.base.core, "ProcessGroupNCCL", raising=False)
    with pytest.raises(UserError, match=cause):
        devices.choose_device(requested, SMALL)


def test_gpu_on_the_cpu_build_says_what_to_install(monkeypatch):
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: False)
    with pytest.raises(UserError, match=r'(?s)uninstall.*install "paddlepaddle-gpu.*--device cpu'):
        devices.choose_device("gpu", SMALL)


def test_index_beyond_the_cards_lists_those_present(gpu_build):
    with pytest.raises(UserError, match=r"only gpu:0, gpu:1\."):
        devices.choose_device("gpu:2", SMALL)


def test_card_that_returns_zeros_is_never_used(gpu_build, silent_zeros):
    with pytest.raises(UserError, match=r"a matrix product gave \[\[-?0.0"):
        devices.choose_device("gpu", LARGE)
    device, reason = devices.choose_device("auto", LARGE)
    assert device == "cpu"
    assert "known-answer test failed" in reason
    assert "\n" not in reason


def test_no_card_shows_what_the_build_wants(gpu_build):
    gpu_build.cards = 0
    trouble = devices.gpu_trouble()
    assert "wants: CUDA 11.8, cuDNN 8.6.0" in trouble
    assert "Found: no CUDA, no cuDNN, no NVIDIA driver" in trouble


@pytest.mark.parametrize(("number", "cudnn"), [(8907, "8.9.7"), (91002, "9.10.2")])
def test_versions_found_are_decoded(gpu_build, monkeypatch, number, cudnn):
    def writes(version):
        return lambda pointer: setattr(pointer._obj, "value", version) or 0

    library = SimpleNamespace(
        cuDriverGetVersion=writes(12040),
        cudaRuntimeGetVersion=writes(11020),
        cudnnGetVersion=lambda: number,
    )
    monkeypatch.setattr(devices, "_load_library", lambda *names: library)
    assert f"CUDA 11.2, cuDNN {cudnn}, a driver for CUDA up to 12.4" in devices.cuda_advice()


def test_small_model_and_health_check_load_no_paddle():
    code = (
        "import sys; from parl_agents import devices; "
        "print(devices.paddle_trouble(), devices.choose_device('auto', 1e6)[0], "
        "'paddle' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None cpu False\n"


@pytest.fixture
def trouble_with(tmp_path, monkeypatch):
    def trouble(*distributions, files=True, shadowed=()):
        for folder, names in ((tmp_path / "near", distributions), (tmp_path / "far", shadowed)):
            for name in names:
                (folder / f"{name}.dist-info").mkdir(parents=True)
                (folder / f"{name}.dist-info/METADATA").write_text(f"Version: {name.split('-')[1]}")
        (tmp_path / "near/paddle").mkdir(parents=True)
        if files:
            (tmp_path / "near/paddle/__init__.py").touch()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path / "near"), str(tmp_path / "far")])
            patch.delitem(sys.modules, "paddle")
            return devices.paddle_trouble()

    return trouble


@pytest.mark.parametrize(
    "installed",
    [
        "paddlepaddle-3.3.1",
        "paddlepaddle-2.10.0",
        "paddlepaddle_gpu-2.6.2.post120",
        "paddlepaddle_gpu-0.0.0",
        "paddlepaddle_xpu-3.0.0",
    ],
)
def test_usable_paddle_is_no_trouble(trouble_with, installed):
    assert trouble_with(installed) is None


def test_build_that_another_folder_shadows_is_no_trouble(trouble_with):
    assert trouble_with("paddlepaddle-3.3.1", shadowed=["paddlepaddle_gpu-2.4.0"]) is None


def test_missing_paddle(trouble_with):
    assert 'pip install "paddlepaddle==3.3.*"' in trouble_with(files=False)


def test_old_paddle_is_upgraded_within_its_own_build(trouble_with):
    trouble = trouble_with("paddlepaddle_gpu-2.6.1.post120")
    assert "paddlepaddle-gpu 2.6.1.post120, but 2.6.2 or newer" in trouble
    assert trouble.endswith('pip install "paddlepaddle-gpu>=2.6.2,<4"')


def test_both_builds_at_once(trouble_with):
    trouble = trouble_with("paddlepaddle-3.3.1", "paddlepaddle_gpu-2.6.2")
    assert "paddlepaddle 3.3.1 and paddlepaddle-gpu 2.6.2" in trouble
    assert "pip uninstall -y paddlepaddle paddlepaddle-gpu" in trouble


def test_files_removed_along_with_the_other_build(trouble_with):
    assert "paddlepaddle-gpu 2.6.2 are gone" in trouble_with("paddlepaddle_gpu-2.6.2", files=False)
