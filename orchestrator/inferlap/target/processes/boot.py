"""The script that starts a fork server, in any environment: `python boot.py FD PACKAGE=FILE...`.

The packages are loaded from the target's own files, without putting their neighbours on the path: those would shadow
the other environment's runtime.
"""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location


def main() -> None:
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    for name, _, origin in (word.partition("=") for word in sys.argv[2:]):
        spec = spec_from_file_location(name, origin)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    import_module("inferlap.target.processes.forking").serve(int(sys.argv[1]))


if __name__ == "__main__":
    main()
