"""WebGPU on Chromium's software adapter: a real provider that isn't the CPU's, with no GPU."""

from pathlib import Path

import pytest

_DRIVER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SOFTWARE = {
    "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    "VK_ICD_FILENAMES": str(_DRIVER),
    "CUDA_VISIBLE_DEVICES": "",
}
software = pytest.mark.skipif(not _DRIVER.exists(), reason="needs Debian's chromium and libvulkan1")
