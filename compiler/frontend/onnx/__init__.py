"""The front end for ONNX models. Only the module that imports a file needs `onnx`."""
