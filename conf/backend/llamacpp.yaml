# llama.cpp, for .gguf files.
name: llamacpp
