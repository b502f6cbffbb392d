"""PyTorch's results as numpy's arrays."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def as_array(result: Any) -> NDArray[Any]:
    """Copies a tensor or a number. numpy has no bfloat16, so that becomes float32."""
    tensor = torch.as_tensor(result).detach()
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())
