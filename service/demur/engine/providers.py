"""Opens graphs on an execution provider, and never on another in its place."""

import contextlib
import functools
import importlib.util
import io
from collections.abc import Sequence
from typing import Any

from demur.engine import nvidia, tensorrt
from demur.engine.choices import EngineOptions, Provider
from demur.engine.runtime import check_installation, ort
from demur.errors import ProviderError, cause

RUNTIME_NAMES = {
    Provider.CPU: "CPUExecutionProvider",
    Provider.CUDA: "CUDAExecutionProvider",
    Provider.TENSORRT: "TensorrtExecutionProvider",
    Provider.WEBGPU: "WebGpuExecutionProvider",
}
_FATAL_ONLY = 4


def open_session(
    graph: bytes,
    provider: Provider,
    threads: int = 1,
    asked: EngineOptions | None = None,
    device: int = 0,
    largest: Sequence[tuple[int, ...]] = (),
) -> Any:
    """`largest` is each input's shape in the largest batch, which TensorRT builds for."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY  # errors reach us as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # It would keep a memory plan for every batch size that it ever saw.
    options.enable_mem_pattern = provider is not Provider.CPU
    try:
        session = _open(graph, provider, options, asked or EngineOptions(), device, largest)
        if session.get_providers()[0] != RUNTIME_NAMES[provider]:
            raise ProviderError(f"its libraries didn't load. It needs {_libraries(provider)}")
    except Exception as error:
        raise ProviderError(
            f"The provider {provider} can't load this model: {cause(error).rstrip('.')}."
        ) from error
    return session


@functools.cache
def gpus_present() -> list[Provider]:
    """The providers for `auto` to try, best first."""
    found = []
    with contextlib.suppress(ProviderError):
        nvidia.driver()
        found.append(Provider.CUDA)
    with contextlib.suppress(ProviderError):
        _webgpu_device()
        found.append(Provider.WEBGPU)
    return found


def _open(
    graph: bytes,
    provider: Provider,
    options: Any,
    asked: EngineOptions,
    device: int,
    largest: Sequence[tuple[int, ...]],
) -> Any:
    def on(*providers: str | tuple[str, dict[str, Any]]) -> Any:
        # With its fallback on, onnxruntime moves to the CPU in silence, even in mid-run.
        return ort.InferenceSession(graph, options, list(providers) or None, enable_fallback=False)

    name = RUNTIME_NAMES[provider]
    if provider is Provider.CPU:
        return on(name)
    if provider is Provider.WEBGPU:
        options.add_provider_for_devices([_webgpu_device(device)], {})
        return on()
    _prepare_nvidia(provider)
    cuda = (RUNTIME_NAMES[Provider.CUDA], _cuda_options(asked, device))
    if provider is Provider.CUDA:
        return on(cuda)
    return tensorrt.open_with(lambda own: on((name, own), cuda), graph, device, largest, asked.tf32)


def _cuda_options(asked: EngineOptions, device: int) -> dict[str, Any]:
    return {
        "device_id": device,
        # TF32 keeps 10 bits of each number, which can swamp a small disagreement.
        "use_tf32": int(asked.tf32),
        "cudnn_conv_algo_search": "HEURISTIC",
        "enable_cuda_graph": int(asked.cuda_graphs),
    }


def _libraries(provider: Provider) -> str:
    cuda = "CUDA 13 and cuDNN 9 (the extra `cuda` installs them)"
    return f"{cuda}, and {tensorrt.NEEDS}" if provider is Provider.TENSORRT else cuda


def _prepare_nvidia(provider: Provider) -> None:
    if RUNTIME_NAMES[provider] not in ort.get_available_providers():
        check_installation()
        raise ProviderError("this build of onnxruntime lacks it. Install onnxruntime-gpu")
    nvidia.driver()
    preload_cuda()


def preload_cuda() -> None:
    # It prints what it misses; the session's own check reports that.
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()


@functools.cache
def _register_webgpu() -> None:
    if importlib.util.find_spec("onnxruntime_ep_webgpu") is None:
        raise ProviderError("its plugin is missing. Install Demur's extra `webgpu`")
    import onnxruntime_ep_webgpu

    ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())


def _webgpu_device(index: int = 0) -> Any:
    _register_webgpu()
    found = [it for it in ort.get_ep_devices() if it.ep_name == RUNTIME_NAMES[Provider.WEBGPU]]
    if not found:
        raise ProviderError("it finds no GPU. On Linux it needs a Vulkan driver and libvulkan1")
    if index >= len(found):
        raise ProviderError(f"--devices names {index}, and it finds {len(found)}, counted from 0")
    return found[index]
