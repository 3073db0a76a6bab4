"""Fails unless every library that the CUDA provider needs, but the driver's, loads. No GPU needed.

NVIDIA's wheels lie outside the loader's path, so `ldd` alone finds none of them. They count as
found only where they load by name, as the provider asks for them, after Demur's own preloading.
"""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

from demur.engine.providers import preload_cuda
from demur.engine.runtime import ort

DRIVER = "libcuda.so.1"
OPENED_LATER = ["libcudnn.so.9", "libnvrtc.so.13"]


def unresolved(library: Path) -> set[str]:
    listing = subprocess.check_output(["ldd", library], text=True)
    return set(re.findall(r"(\S+) => not found", listing)) - {DRIVER}


def loads(name: str) -> bool:
    try:
        ctypes.CDLL(name)
    except OSError as error:
        print(error)
        return False
    print(f"{name} loads")
    return True


def main() -> None:
    runtime = Path(ort.__file__).parent
    # cuDNN opens its own parts at the first convolution or recurrent step.
    parts = (runtime.parent / "nvidia/cudnn/lib").glob("*.so*")
    libraries = [runtime / "capi/libonnxruntime_providers_cuda.so", *parts]
    needed = set(OPENED_LATER).union(*map(unresolved, libraries))
    preload_cuda()
    missing = [name for name in sorted(needed) if not loads(name)]
    sys.exit(f"These don't load: {', '.join(missing)}" if missing else 0)


if __name__ == "__main__":
    main()
