# Apache TVM, from the extra of that name.
name: tvm
