"""The GPU kernels. Its modules need Triton and PyTorch, so import them only if ``runs_on``."""

import os
from functools import cache
from importlib.util import find_spec


@cache
def runs_on(device: str) -> bool:
    """Whether Triton can run on this PyTorch device, or is set to interpret its kernels."""
    if not find_spec("triton"):
        return False
    if os.environ.get("TRITON_INTERPRET") == "1":
        return True
    import torch

    is_nvidia = torch.device(device).type == "cuda" and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
