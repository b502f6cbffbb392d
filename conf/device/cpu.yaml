# CPU kernels only, with every GPU hidden.
name: cpu
