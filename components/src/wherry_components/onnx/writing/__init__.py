"""A traced function as an ONNX model.

`traces` runs it at several sizes and lays the graphs over each other, `sizes` explains the numbers in which they
differ, the `forms` say what each op is in ONNX, and `files` writes and checks the result.
"""
