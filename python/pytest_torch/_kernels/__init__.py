"""Runs the kernels on dense tensors: natively where it can, and else in portable chunks."""
