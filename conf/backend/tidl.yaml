# Texas Instruments' TIDL delegate, on a board whose Processor SDK holds TI's build of tflite-runtime.
# The artifacts are compiled for one model, on a PC, with TI's edgeai-tidl-tools.
name: tflite-runtime
delegate: libtidl_tfl_delegate.so
delegate_options:
  artifacts_folder: ???
  tidl_tools_path: ${oc.env:TIDL_TOOLS_PATH,""}
