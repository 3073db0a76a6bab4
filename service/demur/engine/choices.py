"""The engine's options. They stand alone so that `demur --help` needn't load the runtime."""

from dataclasses import dataclass
from enum import StrEnum

from demur.errors import ProviderError


class Provider(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    TENSORRT = "tensorrt"
    WEBGPU = "webgpu"


class Fanout(StrEnum):
    AUTO = "auto"
    FUSED = "fused"
    THREADS = "threads"


@dataclass(frozen=True)
class EngineOptions:
    provider: Provider = Provider.AUTO
    fanout: Fanout = Fanout.AUTO
    threads: int | None = None  # for computing on the CPU; by default, the cores allowed
    devices: tuple[int, ...] = (0,)
    cuda_graphs: bool = False
    tf32: bool = False
    overlapping: bool = False  # the members have so much in common that one graph is best

    def __post_init__(self) -> None:
        if (self.cuda_graphs and self.provider is not Provider.CUDA) or (
            self.tf32 and self.provider not in (Provider.CUDA, Provider.TENSORRT)
        ):
            raise ProviderError(
                "--cuda-graphs needs --provider cuda, and --tf32 needs cuda or tensorrt."
            )
        if self.devices != (0,) and self.provider in (Provider.AUTO, Provider.CPU):
            raise ProviderError("--devices needs --provider cuda, tensorrt or webgpu.")


@dataclass(frozen=True)
class Chosen:
    """What an engine settled on at load, beside its provider and its fan-out."""

    stacked: bool = False
    batch_sizes: tuple[int, ...] = ()  # that a GPU is given
    rows_on_cpu: int = 0  # in the largest batch that is kept from the GPU


ON_CPU = EngineOptions(Provider.CPU)
