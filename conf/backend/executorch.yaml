# ExecuTorch, from the extra of that name.
name: executorch
