name: sample
matrix:
  model: [mlp]
  backend: [litert, tvm]
  device: [cpu, opencl]
  protocol: [default]
  threads: [1]
  protocol.max_samples: 20
  protocol.rounds: 2
  protocol.turns: 2
memory: host
counters: [software, flops]
quality.data: examples.npz
profile: true
tags: {purpose: sample}
budget: {p99_us: 100000.0}
executor: local
