"""Co-registration, pansharpening and conversion to 8 bits, against independent references."""

import numpy as np
import scipy.ndimage

from msjax.core.band_names import resolve_band_names
from msjax.data.config import PrepareConfig
from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.preprocessing import align_and_pansharpen, convert_to_8_bit
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.window import Window
from tests import synthetic


def preprocess_raster(raster, pan_path=None, **options):
    bands = resolve_band_names(synthetic.BANDS[: len(raster.metadata.bands)], None, "")
    config, pan = PrepareConfig(**options), RasterFile(pan_path) if pan_path else None
    return convert_to_8_bit(align_and_pansharpen(raster, bands, pan, config), config)


def read_in_windows(raster, size=37):
    """Reads the full raster in windows, so that any artifacts at their edges are visible."""
    height, width = raster.metadata.shape
    rows = []
    for top in range(0, height, size):
        windows = [
            Window(top, left, min(size, height - top), min(size, width - left))
            for left in range(0, width, size)
        ]
        rows.append(np.hstack([raster.read(window) for window in windows]))
    return np.vstack(rows)


def generate_texture(size, sigma):
    smooth = scipy.ndimage.gaussian_filter(synthetic.sample_uniform(size, size), sigma)
    return (1000 + 300 * np.tanh(3 * (smooth - smooth.mean()) / smooth.std())).astype(np.float32)


def write_pansharpening_inputs(directory, values, pan_values, **profile):
    """Writes 40 m `values` and 10 m `pan_values`, and returns both paths."""
    profile |= synthetic.make_utm_profile(pixel_size=40)
    return (
        synthetic.write_raster(directory / "ms.tif", values, **profile),
        synthetic.write_raster(directory / "pan.tif", pan_values, **synthetic.make_utm_profile()),
    )


def test_pansharpening_matches_gdal_weighted_brovey(tmp_path):
    values, _ = synthetic.generate_scene(25, 25, cell_size=4)
    pan_values = generate_texture(100, 2).astype(np.uint16)
    path, pan_path = write_pansharpening_inputs(tmp_path, values, pan_values)
    spectral_bands = "".join(
        f'<SpectralBand dstBand="{number}"><SourceFilename>{path}</SourceFilename>'
        f"<SourceBand>{number}</SourceBand></SpectralBand>"
        for number in range(1, 5)
    )
    (tmp_path / "gdal.vrt").write_text(
        '<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions>'
        "<AlgorithmOptions><Weights>0.4,0.3,0.1,0.2</Weights></AlgorithmOptions>"
        f"<PanchroBand><SourceFilename>{pan_path}</SourceFilename><SourceBand>1</SourceBand>"
        f"</PanchroBand>{spectral_bands}</PansharpeningOptions></VRTDataset>"
    )
    raster = preprocess_raster(RasterFile(path), pan_path, weights="0.4,0.3,0.1,0.2")
    actual, expected = read_in_windows(raster), synthetic.read_raster(tmp_path / "gdal.vrt")
    np.testing.assert_allclose(actual[8:-8, 8:-8], expected[8:-8, 8:-8], atol=1, rtol=2e-3)
    assert np.isfinite(actual).all()


def test_pansharpening_propagates_nodata_instead_of_zeros(tmp_path):
    values, _ = synthetic.generate_scene(25, 25)
    values[:10, :, 1] = 9999
    pan_values = generate_texture(100, 2)
    path, pan_path = write_pansharpening_inputs(tmp_path, values, pan_values, nodata=9999)
    actual = preprocess_raster(RasterFile(path), pan_path).read(Window(0, 0, 100, 100))
    assert np.isnan(actual[:30]).all()
    assert (actual[50:] > 0).all()


def test_gamma_correction_and_contrast_stretch_match_reference(tmp_path):
    values, _ = synthetic.generate_scene(90, 90)
    values[:10] = 0
    raster = RasterFile(synthetic.write_raster(tmp_path / "a.tif", values))

    actual = read_in_windows(preprocess_raster(raster, gamma=2.2, clip="1,100"))
    corrected = (values[10:] / 65535) ** (1 / 2.2)
    low, high = np.percentile(corrected, [1, 100], (0, 1))
    expected = 255 * ((corrected - low) / (high - low)).clip(0, 1)
    np.testing.assert_allclose(actual[10:], expected, atol=0.6)
    assert np.isnan(actual[:10]).all()

    actual = read_in_windows(preprocess_raster(raster, white=2047))
    np.testing.assert_allclose(actual[10:], 255 * (values[10:] / 2047).clip(0, 1), atol=0.51)


def test_shifted_coarse_band_with_inverted_contrast_is_aligned(tmp_path):
    reference = generate_texture(400, 8)
    shifted = np.roll(3000 - reference, (13, -6), (0, 1)).reshape(100, 4, 100, 4).mean((1, 3))
    files = [
        RasterFile(synthetic.write_raster(tmp_path / f"{index}.tif", values))
        for index, values in enumerate((reference, shifted))
    ]
    raster = preprocess_raster(BandStack(files, ["red", "green"]), align="red")
    np.testing.assert_allclose(raster.shifts[1,], (-13, 6), atol=0.7)
    interior = read_in_windows(raster, 150)[30:-30, 30:-30].reshape(-1, 2)
    assert np.corrcoef(interior.T)[0, 1] < -0.98
