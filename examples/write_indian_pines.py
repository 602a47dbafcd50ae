"""Writes the 200-band Indian Pines scene and its 16 classes as GeoTIFFs.

pip install tensorly && python examples/write_indian_pines.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from tensorly.datasets import load_indian_pines

source, output_directory = load_indian_pines(), Path(sys.argv[1])
cube, codes, wavelengths = (np.asarray(array) for array in (source.tensor, *source.ticks))
output_directory.mkdir(parents=True, exist_ok=True)
with rasterio.open(
    output_directory / "scene.tif", "w", "GTiff", 145, 145, 200, dtype="uint16"
) as file:
    file.write(np.moveaxis(cube, -1, 0).astype(np.uint16))
    file.descriptions = [f"{wavelength:.2f} nm" for wavelength in wavelengths]
with rasterio.open(
    output_directory / "labels.tif", "w", "GTiff", 145, 145, 1, dtype="uint8", nodata=0
) as file:
    file.write(codes.astype(np.uint8), 1)
