"""The private parts of PyTorch that the backend needs."""

# Loading a program would import these two, which takes seconds and is no part of a model's `init_us`.
import torch.export._trace
import torch.export.pt2_archive._package  # noqa: F401
from torch.utils import _pytree as pytree

__all__ = ["pytree"]
