# Times the first token and each further one, for every .gguf file in models/ beside this file.
# It needs llama.cpp: see docs/llm.md.
model:
  path: models/*.gguf
  phase: [prefill, decode]
  tokens: [128, 512]
threads: all
