"""Chooses the matrix multiplication library of a forward pass.

XLA defaults to YNNPACK. With AVX2 and no AVX-512, inference is about 10% faster with Eigen, though
gradients can be slower. The two round differently, and only an outermost `jit` can choose one.
"""

import numpy as np

_SIMD_EXTENSIONS = set(np.show_config("dicts").get("SIMD Extensions", {}).get("found", ()))

# The x86-64 level V3 includes AVX2, and V4 includes AVX-512.
IS_EIGEN_FASTER = "X86_V3" in _SIMD_EXTENSIONS and "X86_V4" not in _SIMD_EXTENSIONS
EIGEN_COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}  # Disables YNNPACK.
