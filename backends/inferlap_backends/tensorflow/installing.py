"""The advice that ends every error about a missing TensorFlow."""

INSTALL_HINT = "Install it with: pip install 'inferlap[tensorflow]'"
