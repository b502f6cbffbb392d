# OpenVINO, from the extra of that name.
name: openvino
