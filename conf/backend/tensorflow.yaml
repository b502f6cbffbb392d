# TensorFlow, from the extra of that name.
name: tensorflow
