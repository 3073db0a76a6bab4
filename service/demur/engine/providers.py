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
    options: EngineOptions | None = None,
    device: int = 0,
    largest: Sequence[tuple[int, ...]] = (),
) -> Any:
    """Returns an onnxruntime InferenceSession on this provider, or raises ProviderError.

    `largest` is each input's shape in the largest batch, which TensorRT builds for.
    """
    session_options = ort.SessionOptions()
    session_options.intra_op_num_threads = threads
    session_options.log_severity_level = _FATAL_ONLY  # errors reach us as exceptions
    session_options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session_options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # It would keep a memory plan for every batch size that it ever saw.
    session_options.enable_mem_pattern = provider is not Provider.CPU
    if options is None:
        options = EngineOptions()
    try:
        session = _open(graph, provider, session_options, options, device, largest)
        if session.get_providers()[0] != RUNTIME_NAMES[provider]:
            raise ProviderError(f"its libraries didn't load. It needs {_libraries(provider)}")
    except Exception as error:
        raise ProviderError(
            f"The provider {provider} can't load this model: {cause(error).rstrip('.')}."
        ) from error
    return session


@functools.cache
def gpus_present() -> list[Provider]:
    """Lists the GPU providers for `auto` to try, best first."""
    providers = []
    with contextlib.suppress(ProviderError):
        nvidia.driver()
        providers.append(Provider.CUDA)
    with contextlib.suppress(ProviderError):
        _webgpu_device()
        providers.append(Provider.WEBGPU)
    return providers


def _open(
    graph: bytes,
    provider: Provider,
    session_options: Any,
    options: EngineOptions,
    device: int,
    largest: Sequence[tuple[int, ...]],
) -> Any:
    def open_on(providers: list[str | tuple[str, dict[str, Any]]] | None) -> Any:
        # With its fallback on, onnxruntime moves to the CPU in silence, even in mid-run.
        return ort.InferenceSession(graph, session_options, providers, enable_fallback=False)

    name = RUNTIME_NAMES[provider]
    if provider is Provider.CPU:
        return open_on([name])
    if provider is Provider.WEBGPU:
        session_options.add_provider_for_devices([_webgpu_device(device)], {})
        return open_on(None)
    _prepare_nvidia(provider)
    cuda = (RUNTIME_NAMES[Provider.CUDA], _cuda_options(options, device))
    if provider is Provider.CUDA:
        return open_on([cuda])
    return tensorrt.open_with(
        lambda provider_options: open_on([(name, provider_options), cuda]),
        graph,
        device=device,
        largest=largest,
        tf32=options.tf32,
    )


def _cuda_options(options: EngineOptions, device: int) -> dict[str, Any]:
    return {
        "device_id": device,
        # TF32 keeps 10 bits of each number, which can swamp a small disagreement.
        "use_tf32": int(options.tf32),
        "cudnn_conv_algo_search": "HEURISTIC",
        "enable_cuda_graph": int(options.cuda_graphs),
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
    """Loads the CUDA and cuDNN libraries, from NVIDIA's pip packages where those are there."""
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
    name = RUNTIME_NAMES[Provider.WEBGPU]
    gpus = [device for device in ort.get_ep_devices() if device.ep_name == name]
    if not gpus:
        raise ProviderError("it finds no GPU. On Linux it needs a Vulkan driver and libvulkan1")
    if index >= len(gpus):
        raise ProviderError(f"`devices=` names {index}, and it finds {len(gpus)}, counted from 0")
    return gpus[index]
