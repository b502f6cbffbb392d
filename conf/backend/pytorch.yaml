# PyTorch itself, with no compiler, from the extra of that name.
name: pytorch
