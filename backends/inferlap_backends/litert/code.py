"""Writes the lines that set up the interpreter in the user's own program."""

from inferlap.backend import Setup


def setup_code(module: str, setup: Setup) -> str:
    arguments = [f"model_path={str(setup.path)!r}", f"num_threads={setup.threads}"]
    if not setup.options["xnnpack"]:
        arguments.append("experimental_op_resolver_type=tflite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    if delegate := setup.options["delegate"]:
        given = setup.options["delegate_options"].items()
        options = {name: str(value).lower() if isinstance(value, bool) else value for name, value in given}
        arguments.append(f"experimental_delegates=[tflite.load_delegate({str(delegate)!r}, {options!r})]")
    lines = [
        f"import {module} as tflite",
        "",
        "interpreter = tflite.Interpreter(",
        *(f"    {each}," for each in arguments),
        ")",
        "interpreter.allocate_tensors()",
    ]
    return "\n".join(lines)
