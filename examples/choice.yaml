# Finds the runtime and the batch size that finish the most items a second within the budget.
model: mlp
backend: [litert, onnxruntime]
batch: [1, 8, 64]
tune.objective: items_per_s
budget:
  p99_us: 100ms
  peak_rss_bytes: 500MiB
