"""The statistics and warnings that are computed for a dataset before training."""

import numpy as np
import pytest

from msjax.data.inspection.checks import run_checks
from tests import synthetic


def run_checks_on_shifted_labels(root, shift):
    def write_shifted_mask(path, mask):
        synthetic.write_raster(path, np.roll(mask, shift, (0, 1)))

    synthetic.write_tiles(root, side=96, save_mask=write_shifted_mask)
    return run_checks(synthetic.open_dataset(root), {})


def test_aligned_labels_have_no_offset_and_a_perfect_baseline(tmp_path):
    checks = run_checks_on_shifted_labels(tmp_path / "a", (0, 0))
    assert (checks.label_offset, checks.warnings) == ((0, 0), ())
    assert (checks.baseline, checks.majority) == (1, 0.25)


def test_label_offset_is_recovered(tmp_path):
    checks = run_checks_on_shifted_labels(tmp_path / "a", (5, -7))
    assert checks.label_offset == (-5, 7)
    (warning,) = checks.warnings
    assert "5 rows up and 7 columns right" in warning


def test_band_statistics_and_split_overlaps_match_the_data(tmp_path):
    root, rows = synthetic.write_tiles(tmp_path / "a", count=4), ["id,split"]
    # The left edge of each 32-pixel tile. Only the tile at -20 overlaps another.
    positions = [(0, "train"), (32, "val"), (-20, "test"), (64, "test")]
    for index, (left, split) in enumerate(positions):
        values = synthetic.generate_scene(32, 32, seed=index)[0].astype(np.float32)
        values[..., 1] = 5000 - values[..., 0]
        values[:8, :, 2] = np.nan
        path = root / "images" / f"tile0{index}.tif"
        synthetic.write_raster(path, values, **synthetic.make_utm_profile(left))
        rows.append(f"tile0{index},{split}")
    (root / "splits.csv").write_text("\n".join(rows))
    checks = run_checks(synthetic.open_dataset(root), {})
    assert checks.shared_footprints == {"train and val": 0, "train and test": 1, "val and test": 0}
    assert checks.nodata == (0, 0, 0.25, 0)
    assert checks.correlations[0] == pytest.approx((1, -1, 0, 0), abs=0.06)
    assert checks.ranges[0] == pytest.approx((500, 1000, 1499), rel=0.03)


def test_all_nodata_band_has_nan_correlations_only_in_its_row_and_column(tmp_path):
    def write_chip(path, values):
        values = values.astype(np.float32)
        values[..., 1] = np.nan
        synthetic.write_raster(path, values)

    root = synthetic.write_chips(tmp_path / "a", count=5, save=write_chip)
    checks = run_checks(synthetic.open_dataset(root), {})
    is_empty_band = np.arange(4) == 1
    expected = is_empty_band[:, None] | is_empty_band
    np.testing.assert_array_equal(np.isnan(checks.correlations), expected)


def test_inspect_command_prints_scores_without_training(chips, tmp_path, capsys):
    assert synthetic.run_command(chips, tmp_path, "inspect") == 0
    output = capsys.readouterr().out
    assert "100.0%" in output  # The linear baseline.
    assert "33.3%" in output  # The majority class.
    assert (tmp_path / "inspection" / "contact_sheet.png").exists()
    assert not (tmp_path / "models").exists()
