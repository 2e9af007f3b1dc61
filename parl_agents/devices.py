"""Whether Paddle and a GPU are usable, and which device a run takes.

Paddle is imported inside the functions that need it, so the rest can run before it or without it.
"""

import ctypes
import ctypes.util
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

from parl_agents.errors import UserError

CPU_BUILD = "paddlepaddle"
GPU_BUILD = "paddlepaddle-gpu"
OLDEST_PADDLE = "2.6.2"
REQUIREMENTS = {CPU_BUILD: f"{CPU_BUILD}==3.3.*", GPU_BUILD: f"{GPU_BUILD}>={OLDEST_PADDLE},<4"}
PADDLE_INSTALL_PAGE = "https://www.paddlepaddle.org.cn/en/install/quick"

DEVICE_FORMS = "auto, cpu, gpu or gpu:N; for several, gpu:0,1,... or cpu:COUNT"
DEVICE_PATTERN = r"^(auto|cpu(:[1-9]\d{0,2})?|gpu(:\d+(,\d+)*)?)$"

# A CPU core needs some 10 ms for this many; well below, a GPU's time goes on launching kernels.
# An estimate: it has not been measured on a GPU.
GPU_WORTHWHILE_FLOPS = 1e9

# Small whole numbers, so the answer is exact even on a card that multiplies in reduced precision.
_LEFT = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
_RIGHT = [[1.0, -1.0], [0.0, 2.0], [-2.0, 1.0]]
_PRODUCT = [[-5.0, 6.0], [-8.0, 12.0]]
_GRADIENT_OF_SQUARED_SUM = [[-74.0, 108.0], [-100.0, 144.0], [-126.0, 180.0]]


def choose_device(requested: str, update_flops: float) -> tuple[str, str]:
    """Paddle's name for the device of the run's own process, and a short reason for the choice."""
    if requested in ("cpu", "cpu:1"):
        return "cpu", "as asked"
    if ranks := rank_devices(requested):
        _require_usable_ranks(requested, ranks)
        return "cpu", f"acting; {len(ranks)} ranks learn on {requested}, as asked"
    if requested == "auto":
        return _choose_by_size(update_flops)
    index = _gpu_index(requested)
    if index is None:
        raise UserError(f"Unknown device '{requested}'. Use {DEVICE_FORMS}.")
    _require_usable_gpu(requested, index)
    return f"gpu:{index}", "as asked"


def rank_devices(requested: str) -> list[str]:
    """Each rank's device for `cpu:2` or `gpu:0,1`. One device needs no ranks."""
    if not re.fullmatch(DEVICE_PATTERN, requested):
        return []
    kind, _, numbers = requested.partition(":")
    if kind == "cpu":
        ranks = ["cpu"] * int(numbers or 1)
    else:
        ranks = [f"gpu:{int(number)}" for number in numbers.split(",") if number]
    return ranks if len(ranks) > 1 else []


def paddle_trouble() -> str | None:
    """What is wrong with the installed Paddle, and the fix. Does not import it."""
    builds = paddle_builds()
    found = " and ".join(f"{name} {version}" for name, version in builds.items())
    wanted = GPU_BUILD if GPU_BUILD in builds else CPU_BUILD
    if len(builds) > 1:
        return (
            f"Both {found} are installed. They write the same files, so each breaks the other.\n"
            f"Run:\n{reinstall_commands(GPU_BUILD)}\n"
            f'With no GPU, install "{REQUIREMENTS[CPU_BUILD]}" instead.'
        )
    if _paddle_folder() is None:
        if builds:
            return f"The files of {found} are gone. Run:\n{reinstall_commands(wanted)}"
        return (
            f"PaddlePaddle is not installed; {OLDEST_PADDLE} or newer is needed. Run:\n"
            f"{install_command(REQUIREMENTS[CPU_BUILD])}\n"
            f'For a GPU, install "{REQUIREMENTS[GPU_BUILD]}" instead.'
        )
    # Paddle built from its development branch calls itself 0.0.0.
    if builds and (0, 0, 0) < release(builds[wanted]) < release(OLDEST_PADDLE):
        return (
            f"Found {found}, but {OLDEST_PADDLE} or newer is needed. Run:\n"
            f"{install_command(REQUIREMENTS[wanted])}"
        )
    return None


def gpu_trouble(index: int = 0) -> str | None:
    """Why this GPU is not usable (the first line) and what to install, or None if it is."""
    import paddle

    if not paddle.is_compiled_with_cuda():
        return (
            f"Paddle {paddle.__version__} is installed as its CPU build.\n"
            f"For an NVIDIA GPU, run:\n{reinstall_commands(GPU_BUILD)}\n"
            f"That gives Paddle 2.6; for Paddle 3 and newer cards see {PADDLE_INSTALL_PAGE}"
        )
    count = paddle.device.cuda.device_count()
    if 0 < count <= index:
        present = ", ".join(f"gpu:{number}" for number in range(count))
        return f"Paddle sees only {present}.\nChoose one of those, or check CUDA_VISIBLE_DEVICES."
    if count == 0:
        return f"Paddle sees no GPU.\n{cuda_advice()}\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES."
    if error := known_answer_error(f"gpu:{index}"):
        return f"the known-answer test failed: {error}\n{cuda_advice()}"
    return None


def known_answer_error(device: str) -> str | None:
    """How a small product and its gradient went wrong on this device, or None if they are right.

    On a card that its build does not support, Paddle can return zeros and raise nothing.
    """
    import paddle

    # Paddle 2.6 ends the process when it is given a card that is not there.
    index = _gpu_index(device)
    if index is not None and index >= paddle.device.cuda.device_count():
        return f"Paddle sees no gpu:{index}"
    try:
        product, gradient = _product_and_gradient(device)
    except Exception as error:  # Paddle maps CUDA's failures onto many built-in types.
        return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    if product != _PRODUCT:
        return f"a matrix product gave {product} instead of {_PRODUCT}"
    if gradient != _GRADIENT_OF_SQUARED_SUM:
        return f"a gradient gave {gradient} instead of {_GRADIENT_OF_SQUARED_SUM}"
    return None


def cuda_advice() -> str:
    """The CUDA and cuDNN that the GPU build wants, beside those on this computer."""
    import paddle

    driver = _cuda_version("cuda", "nvcuda", function="cuDriverGetVersion")
    runtime = _cuda_version(
        "cudart", "cudart64_13", "cudart64_12", "cudart64_110", function="cudaRuntimeGetVersion"
    )
    runtime = _version_from_pip("nvidia-cuda-runtime") or runtime
    cudnn = _version_from_pip("nvidia-cudnn") or _cudnn_version()
    found = (
        f"CUDA {runtime}" if runtime else "no CUDA",
        f"cuDNN {cudnn}" if cudnn else "no cuDNN",
        f"a driver for CUDA up to {driver}" if driver else "no NVIDIA driver",
    )
    return (
        f"  Paddle {paddle.__version__} wants: "
        f"CUDA {paddle.version.cuda()}, cuDNN {paddle.version.cudnn()}\n"
        f"  Found: {', '.join(found)}\n"
        "Install what it wants with a driver to match, or the Paddle for your card and CUDA from\n"
        f"{PADDLE_INSTALL_PAGE}"
    )


def paddle_builds() -> dict[str, str]:
    """The version of each Paddle distribution that claims the folder Python would import."""
    folder = _paddle_folder()
    search_path = [str(folder.parent)] if folder else sys.path
    return {
        name: distribution.version
        for name in (CPU_BUILD, GPU_BUILD)
        for distribution in importlib.metadata.distributions(name=name, path=search_path)
    }


def release(version: str) -> tuple[int, ...]:
    """(2, 6, 2) for '2.6.2.post120'."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def pip_command(arguments: str) -> str:
    """An indented command line that reaches this environment's pip, active or not."""
    python = "python" if shutil.which("python") == sys.executable else sys.executable
    if " " in python:
        python = f'"{python}"'
    return f"  {python} -m pip {arguments}"


def install_command(requirement: str) -> str:
    return pip_command(f'install "{requirement}"')


def reinstall_commands(build: str) -> str:
    uninstall = pip_command(f"uninstall -y {CPU_BUILD} {GPU_BUILD}")
    return f"{uninstall}\n{install_command(REQUIREMENTS[build])}"


def _require_usable_gpu(requested: str, index: int) -> None:
    if trouble := gpu_trouble(index):
        raise UserError(f"Cannot use {requested}: {trouble}\nOr pass --device cpu.")


def _require_usable_ranks(requested: str, ranks: list[str]) -> None:
    import paddle

    cards = [index for index in map(_gpu_index, ranks) if index is not None]
    if len(set(cards)) < len(cards):
        raise UserError(f"Cannot use {requested}: it names a card twice. Name each once.")
    for index in cards:
        _require_usable_gpu(requested, index)
    library = "NCCL" if cards else "Gloo"
    if sys.platform != "linux" or not hasattr(paddle.base.core, f"ProcessGroup{library}"):
        raise UserError(
            f"Cannot use {requested}: it needs Linux, and a Paddle that was built with {library}. "
            "Use one device."
        )


def _choose_by_size(update_flops: float) -> tuple[str, str]:
    size = f"{update_flops:.1e} operations an update"
    if update_flops <= GPU_WORTHWHILE_FLOPS:
        return "cpu", f"{size}; a GPU gains only above {GPU_WORTHWHILE_FLOPS:.0e}"
    if trouble := gpu_trouble():
        return "cpu", f"no usable GPU: {trouble.splitlines()[0].rstrip('.')}"
    return "gpu:0", f"{size}, enough for a GPU to gain"


def _gpu_index(device: str) -> int | None:
    match = re.fullmatch(r"gpu(?::(\d+))?", device)
    return int(match[1] or 0) if match else None


def _product_and_gradient(device: str) -> tuple[list[list[float]], list[list[float]]]:
    import paddle

    previous = paddle.get_device()
    paddle.set_device(device)
    try:
        with paddle.set_grad_enabled(True):
            left = paddle.to_tensor(_LEFT, dtype="float32")
            right = paddle.to_tensor(_RIGHT, dtype="float32", stop_gradient=False)
            product = paddle.matmul(left, right)
            (product * product).sum().backward()
        return product.numpy().tolist(), right.grad.numpy().tolist()
    finally:
        paddle.set_device(previous)


def _paddle_folder() -> Path | None:
    # An uninstall can leave an empty folder, which is found as a package with no origin.
    spec = importlib.util.find_spec("paddle")
    return Path(spec.origin).parent if spec and spec.origin else None


def _version_from_pip(library: str) -> str | None:
    """Paddle 3 brings NVIDIA's libraries as pip packages, and loads those first."""
    for suffix in ("", "-cu13", "-cu12", "-cu11"):
        for distribution in importlib.metadata.distributions(name=library + suffix):
            return distribution.version
    return None


def _load_library(*names: str) -> ctypes.CDLL | None:
    for name in names:
        if path := ctypes.util.find_library(name):
            try:
                return ctypes.CDLL(path)
            except OSError:
                continue
    return None


def _cuda_version(*library_names: str, function: str) -> str | None:
    library = _load_library(*library_names)
    number = ctypes.c_int(0)
    if library is None or getattr(library, function)(ctypes.byref(number)) != 0:
        return None
    return f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else None


def _cudnn_version() -> str | None:
    library = _load_library("cudnn", "cudnn64_9", "cudnn64_8")
    if library is None:
        return None
    number = library.cudnnGetVersion()
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)  # cuDNN 9 added a digit
    return f"{major}.{rest // 100}.{rest % 100}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
