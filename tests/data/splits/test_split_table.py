"""Finding, parsing and validating splits.csv, the user's table of splits and groups."""

import numpy as np
import pytest

from msjax.data.splits.stratification import TEST, TRAIN, VAL
from tests import synthetic
from tests.assertions import raises_user_error

TILE_TABLE = "id,split\n" + "".join(
    f"tile0{index},{split}\n"
    for index, split in enumerate(["test", "test", "test", "val", "train", "train"])
)


@pytest.fixture
def load_with_table(tmp_path):
    """A function that loads chips with a valid splits.csv, after applying an edit to its text."""
    root = synthetic.write_chips(tmp_path / "chips", count=4, classes="ab")
    rows = [
        f"chip{label}_0{index},{split},site{label}{index}"
        for label in range(2)
        for index, split in enumerate(("train", "train", "val", "test"))
    ]

    def load_chips(edit_text):
        text = edit_text("\n".join(["id,split,group", *rows]) + "\n")
        (root / "splits.csv").write_bytes(text.encode())
        return synthetic.open_dataset(root)

    return load_chips


@pytest.fixture
def tile_directory(tmp_path):
    def write_diagonal_mask(path, mask):
        synthetic.write_raster(path, np.eye(len(mask), dtype=np.uint8))

    return synthetic.write_tiles(tmp_path / "a", count=6, side=8, save_mask=write_diagonal_mask)


@pytest.mark.parametrize(
    "edit_text",
    [
        lambda text: text,
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "My splits,,\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace("val", "Validation").replace("chip0_00", "a\\chip0_00.tif"),
    ],
    ids=["plain", "upper case", "BOM, CRLF", "semicolon", "tab", "spaces", "title", "aliases"],
)
def test_csv_dialect_does_not_change_splits(load_with_table, edit_text):
    assert load_with_table(edit_text).splits.tolist() == [TRAIN, TRAIN, VAL, TEST] * 2


@pytest.mark.parametrize(
    ("old", "new", "message_parts"),
    [
        ("chip0_01", "chip9", ["line 3", "'chip9'"]),
        ("val", "vall", ["line 4", "'vall'"]),
        ("chip0_01,train,site01\n", "", ["chip0_01"]),
        ("id,", "name,", ["header"]),
        ("chip0_01,train", "chip0_00,test", ["line 3", "'chip0_00'"]),
        ("id,split", "id,subset", ["'subset'"]),
    ],
    ids=["unknown id", "unknown split", "missing row", "no id", "conflict", "misnamed column"],
)
def test_invalid_table_is_rejected(load_with_table, old, new, message_parts):
    with raises_user_error(*message_parts, path="splits.csv"):
        load_with_table(lambda text: text.replace(old, new))


def test_group_shared_by_two_splits_is_kept_and_reported(load_with_table):
    # Moves a test chip into the group of a training chip.
    dataset = load_with_table(lambda text: text.replace("site03", "site00"))
    assert dataset.splits.tolist() == [TRAIN, TRAIN, VAL, TEST] * 2
    (note,) = dataset.notes
    assert note.startswith("1 test examples share a group")


@pytest.mark.parametrize("spelling", ["Sa\u0303o Paulo", "S\u00c3O\u00a0 PAULO"])
def test_group_names_are_normalized(load_with_table, spelling):
    dataset = load_with_table(
        lambda text: text.replace("site00", "S\u00e3o Paulo").replace("site01", spelling)
    )
    assert dataset.scene_ids[0] == dataset.scene_ids[1]


@pytest.mark.parametrize(
    ("path", "table_directory"),
    [("images", "."), ("images/*.tif", "."), ("images/*.tif", "images"), ("images/../images", ".")],
)
def test_table_in_image_directory_or_its_parent_is_used(tile_directory, path, table_directory):
    table_path = tile_directory / table_directory / "Splits.CSV"
    table_path.write_text(TILE_TABLE + "not_selected,train\n")
    dataset = synthetic.open_dataset(tile_directory / path, labels=str(tile_directory / "masks"))
    assert dataset.splits.tolist() == [TEST, TEST, TEST, VAL, TRAIN, TRAIN]


@pytest.mark.parametrize(
    "files",
    [
        {"splits.csv": TILE_TABLE.replace("tile", "other")},
        {"splits.csv": "fold,size\n1,20\n"},
        # The other two files mark a study's workdir, whose splits.csv is an output of msjax.
        {"splits.csv": TILE_TABLE, ".msjax": "", "config.json": "{}"},
    ],
    ids=["other images", "other columns", "workdir"],
)
def test_unrelated_table_in_parent_directory_is_ignored(tile_directory, files):
    for name, text in files.items():
        (tile_directory / name).write_text(text)
    labels = str(tile_directory / "masks")
    dataset = synthetic.open_dataset(tile_directory / "images", labels=labels)
    assert {example.split for example in dataset.examples} == {None}


@pytest.mark.parametrize(
    "text",
    [TILE_TABLE.replace("tile05,train\n", ""), TILE_TABLE.replace("id,", "file,")],
    ids=["incomplete", "malformed"],
)
def test_invalid_table_in_parent_directory_is_rejected(tile_directory, text):
    (tile_directory / "splits.csv").write_text(text)
    with raises_user_error(path="splits.csv"):
        synthetic.open_dataset(tile_directory / "images", labels=str(tile_directory / "masks"))


def test_table_of_single_scene_lists_tiles(tmp_path):
    values, mask = synthetic.generate_scene(16, 48, cell_size=4)
    scene_path = synthetic.write_raster(tmp_path / "a.tif", values)
    options = {"labels": str(synthetic.write_raster(tmp_path / "labels.tif", mask)), "tile": 16}
    # A tile's id is <scene>_<top>_<left>.
    (tmp_path / "splits.csv").write_text("id,split\na_0_0,val\na_0_16,test\na_0_32,train\n")
    assert synthetic.open_dataset(scene_path, **options).splits.tolist() == [VAL, TEST, TRAIN]
    # Older studies, which use reader version 1, ignore a table next to a single file.
    assert synthetic.open_dataset(scene_path, **options, reader_version=1).examples[0].split is None
