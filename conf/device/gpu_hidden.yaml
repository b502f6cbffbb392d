# Every GPU hidden, but placement left to the runtime: what GPU-enabled code does without its GPU.
name: gpu_hidden
