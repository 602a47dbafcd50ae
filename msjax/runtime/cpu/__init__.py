"""Convolution lowerings and batch scheduling for CPUs. GPUs and TPUs never use them.

A lowering computes a convolution with matrix products. Feature maps are [H, W, N, C], and kernels
are [K, K, C, O]: N is the batch size, and C and O are the input and output channel counts.
"""
