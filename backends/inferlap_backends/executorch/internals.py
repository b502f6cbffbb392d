"""ExecuTorch's native module, under public names.

The public `executorch.runtime` wraps the same functions, but it imports the whole exporter, which takes seconds and
starts a thread pool before the fork. It also cannot set the number of threads.
"""

import torch  # noqa: F401 (the native module links against its libraries)
from executorch.extension.pybindings import _C

load_program = _C._load_program
CHECK_THE_FILE = _C.Verification.InternalConsistency
set_threads = _C._unsafe_reset_threadpool
threads = _C._threadpool_get_thread_count
delegates = _C._get_registered_backend_names
kernels = _C._get_operator_names
