"""Prints each check as it ends, then each trouble with its fix."""

import importlib.metadata
import importlib.util
import os
import platform
import sys
import textwrap
from collections.abc import Iterator

import parl_agents
from parl_agents import devices
from parl_agents.doctor import probes
from parl_agents.errors import UserError
from parl_agents.parl_seam import SUPPORTED_VERSION as PARL_VERSION
from parl_agents.teams import sc2_setup

PROTOBUF_VERSION = "3.20.3"
PROTOBUF_FIX = (
    'PARL raises "Descriptors cannot be created directly" on protobuf 3.21 or newer, and Paddle\n'
    "needs 3.20.2 or newer. Run:\n"
    + devices.pip_command(
        f'install "protobuf>=3.20.2,<={PROTOBUF_VERSION}" "onnx<1.18" onnxruntime'
    )
)

LIBRARIES = {
    "Paddle": "paddle",
    "PARL": "parl",
    "protobuf": "google.protobuf",
    "ONNX": "onnx",
    "ONNX Runtime": "onnxruntime",
}


def main() -> int:
    """Returns the exit status: 0 when healthy, 1 when a trouble was found."""
    _show("Python", f"{platform.python_version():<10} {sys.executable}")
    _show("parl-agents", f"{parl_agents.__version__:<10} {os.path.dirname(parl_agents.__file__)}")
    errors = {label: _show_library(label, module) for label, module in LIBRARIES.items()}
    troubles = list(_library_troubles(errors))
    if errors["Paddle"] is None:
        print()
        troubles += [*_cpu_troubles(), *_gpu_troubles()]
    _show_optional_parts()
    troubles += _starcraft_troubles()
    for number, trouble in enumerate(troubles, start=1):
        _print(f"\nTrouble {number}: {trouble}")
    if not troubles:
        print("\nNo trouble found.")
    return 1 if troubles else 0


def _show_library(label: str, module: str) -> str | None:
    """Prints the version and folder that an import really gives, and returns its error."""
    outcome = probes.run(probes.version_and_folder, module)
    if outcome.error is None:
        version, folder = outcome.value
        _show(label, f"{version:<10} {folder}")
    elif folder := _folder_without_import(module):
        _show(label, f"{_recorded_version(module) or 'unknown':<10} {folder} (fails to import)")
    else:
        _show(label, "not installed")
    return outcome.error


def _library_troubles(errors: dict[str, str | None]) -> Iterator[str]:
    """Causes come before their effects, and an error that one of them explains is not repeated."""
    unexplained = {label: error for label, error in errors.items() if error}
    if trouble := devices.paddle_trouble():
        yield trouble
        unexplained.pop("Paddle", None)
    if trouble := _protobuf_trouble(list(unexplained.values())):
        yield trouble
        unexplained = {
            label: error
            for label, error in unexplained.items()
            if not any(word in f"{label} {error}" for word in ("protobuf", "Descriptors cannot"))
        }
    parl = _recorded_version("parl")
    if parl not in (None, PARL_VERSION):
        yield (
            f"PARL is {parl}, and {PARL_VERSION} is needed. Only PARL's own programs need it.\n"
            + _reinstall_advice("PARL")
        )
    if errors["Paddle"] or parl != PARL_VERSION:  # It cannot be imported without Paddle.
        unexplained.pop("PARL", None)
    for label, error in unexplained.items():
        yield f"{label} cannot be imported:\n{_quoted(error)}\n{_reinstall_advice(label)}"


def _protobuf_trouble(import_errors: list[str]) -> str | None:
    version = _recorded_version("google.protobuf")
    if version is None:
        return f"protobuf is not installed.\n{PROTOBUF_FIX}"
    too_old = devices.release(version) < (3, 20, 2)
    # Judged by number as well as by error, since only xparl's modules may raise the error.
    too_new = devices.release(version) >= (3, 21) and _recorded_version("parl") is not None
    if too_old or too_new or any("Descriptors cannot" in error for error in import_errors):
        return f"protobuf is {version}, and {PROTOBUF_VERSION} is needed.\n{PROTOBUF_FIX}"
    return None


def _show_optional_parts() -> None:
    """What a healthy installation may lack, and how to get it."""
    compiling = devices.REQUIREMENTS[devices.CPU_BUILD]
    cpu_build = devices.paddle_builds().get(devices.CPU_BUILD)
    if cpu_build and devices.release(cpu_build)[:2] != devices.release(compiling):
        summary = f"not with Paddle {cpu_build}: no ONNX export, and training is slower"
        _show_note("Compiling", summary, f"For both, run:\n{devices.install_command(compiling)}")
    if _recorded_version("parl") is None:
        summary = "not set up, and only clusters and PARL's own programs need it"
        _show_note("PARL and xparl", summary, _reinstall_advice("PARL"))


def _reinstall_advice(label: str) -> str:
    has_gpu_build = devices.GPU_BUILD in devices.paddle_builds()
    if label == "Paddle":
        build = devices.GPU_BUILD if has_gpu_build else devices.CPU_BUILD
        return f"To install it afresh, run:\n{devices.reinstall_commands(build)}"
    if label == "PARL":
        requirements = f"requirements-{'gpu' if has_gpu_build else 'cpu'}.txt"
        return (
            "Do not use `pip install parl`, whose pins break Paddle.\n"
            "With Python 3.10 to 3.12, in a checkout of parl-agents, run:\n"
            + devices.pip_command(f"install -r {requirements}")
        )
    distribution = _distribution(LIBRARIES[label])
    # Naming the protobuf in place makes pip choose a release that accepts it.
    protobuf = _recorded_version("google.protobuf") or PROTOBUF_VERSION
    uninstall = devices.pip_command(f"uninstall -y {distribution}")
    install = devices.pip_command(f"install {distribution} protobuf=={protobuf}")
    return f"To install it afresh, run:\n{uninstall}\n{install}"


def _cpu_troubles() -> Iterator[str]:
    self_check_error = probes.run(probes.paddle_self_check).error
    _show("Paddle's check", "failed" if self_check_error else "passed")
    outcome = probes.run(probes.cpu_error)
    answer_error = outcome.error or outcome.value
    _show("cpu", f"known-answer test {'failed' if answer_error else 'passed'}")
    for check, error in (
        ("Paddle's own check failed", self_check_error),
        ("The known-answer test failed on the CPU", answer_error),
    ):
        if error:
            yield f"{check}:\n{_quoted(error)}\n{_reinstall_advice('Paddle')}"


def _gpu_troubles() -> Iterator[str]:
    count = probes.run(probes.gpu_count)
    if count.error is None and count.value is None:
        _show("gpu", "not tested: this is Paddle's CPU build")
        return
    for index in range(count.value or 1):
        outcome = probes.run(probes.gpu_trouble, str(index))
        trouble = outcome.value
        if outcome.error:
            trouble = f"{outcome.error}\n{probes.run(probes.cuda_advice).value or ''}"
        _show(f"gpu:{index}", "not usable" if trouble else "known-answer test passed")
        if trouble:
            yield f"gpu:{index} is not usable: {trouble}\nUntil then, pass --device cpu."


def _starcraft_troubles() -> Iterator[str]:
    """Only someone who has installed SMAC is taken to want the game."""
    try:
        sc2_setup.check_installed()
    except UserError as error:
        _show_note("StarCraft II", "not set up, and only sc2/MAP needs it", str(error))
        return
    outcome = probes.run(probes.starcraft)
    _show("StarCraft II", "not usable" if outcome.error else outcome.value)
    if outcome.error:
        yield f"{outcome.error.removeprefix('UserError: ')}\nOnly sc2/MAP is affected."


def _distribution(module: str) -> str:
    return module.removeprefix("google.")


def _recorded_version(module: str) -> str | None:
    if module == "paddle":
        return " and ".join(devices.paddle_builds().values())
    try:
        return importlib.metadata.version(_distribution(module))
    except importlib.metadata.PackageNotFoundError:
        return None


def _folder_without_import(module: str) -> str | None:
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def _quoted(error: str) -> str:
    return textwrap.indent("\n".join(error.splitlines()[:8]), "  | ")


def _show_note(label: str, summary: str, advice: str) -> None:
    _show(label, summary)
    _print(textwrap.indent(advice, " " * 16))


def _show(label: str, text: str) -> None:
    _print(f"{label:<15} {text}")


def _print(text: str) -> None:
    """A path or a library's message may hold characters that the console cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
