"""How the runtime's build for CUDA is installed. It has the same files as the CPU's, so that one must go first."""

INSTALL_FOR_GPU = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
