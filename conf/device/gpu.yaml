# A GPU. A case that cannot prove that it ran there is unsupported.
name: gpu
