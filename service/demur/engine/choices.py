"""The engine's options. They stand alone so that `demur --help` needn't load the runtime."""

from dataclasses import dataclass
from enum import StrEnum

from demur.errors import ProviderError


class Provider(StrEnum):
    """The onnxruntime execution provider on which members run. `auto` takes the quickest."""

    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    TENSORRT = "tensorrt"
    WEBGPU = "webgpu"


class Fanout(StrEnum):
    """How a batch reaches the members: all in one graph, or each on a thread."""

    AUTO = "auto"
    FUSED = "fused"
    THREADS = "threads"


@dataclass(frozen=True)
class EngineOptions:
    """Where and how the members run. Options that don't suit the provider are refused."""

    provider: Provider = Provider.AUTO
    fanout: Fanout = Fanout.AUTO
    threads: int | None = None  # for computing on the CPU; by default, the cores allowed
    devices: tuple[int, ...] = (0,)
    cuda_graphs: bool = False
    tf32: bool = False
    overlapping: bool = False  # the members have so much in common that one graph is best
    # For each input, the axis of a row along which rows differ in length, if it has one.
    steps_axes: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        stray_graphs = self.cuda_graphs and self.provider is not Provider.CUDA
        stray_tf32 = self.tf32 and self.provider not in (Provider.CUDA, Provider.TENSORRT)
        if stray_graphs or stray_tf32:
            raise ProviderError(
                '`cuda_graphs=True` needs `provider="cuda"`, and `tf32=True` needs cuda or '
                "tensorrt."
            )
        if self.devices != (0,) and self.provider in (Provider.AUTO, Provider.CPU):
            raise ProviderError('`devices=` needs `provider="cuda"`, tensorrt or webgpu.')
        if self.lengths_vary and (self.cuda_graphs or self.provider is Provider.TENSORRT):
            raise ProviderError(
                "This model's rows differ in length, and TensorRT and CUDA graphs need one shape. "
                'Use `provider="cuda"`, without `cuda_graphs=True`.'
            )

    @property
    def lengths_vary(self) -> bool:
        """Whether no graph may be rewritten for the shapes of a sample."""
        return any(axis is not None for axis in self.steps_axes)


@dataclass(frozen=True)
class Chosen:
    """What an engine settled on at load, beside its provider and its fan-out."""

    stacked: bool = False
    batch_sizes: tuple[int, ...] = ()  # the only sizes that a GPU is given
    rows_on_cpu: int = 0  # a batch of up to this many rows is kept from the GPU


ON_CPU = EngineOptions(Provider.CPU)
