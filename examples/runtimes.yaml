# Times one model on two runtimes. Each ratio is against the first case.
model: mobilenet_v1
backend: [litert, onnxruntime]
backend.xnnpack: [true, false]   # Only litert has this option, so only its cases are doubled.
threads: [1, 2]
exclude:
  - {backend.xnnpack: false, threads: 2}
