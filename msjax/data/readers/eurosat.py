"""Reads the multispectral EuroSAT dataset (Helber et al. 2019).

Both archives are supported: EuroSAT_MS.zip from Zenodo, and EuroSATallBands.zip from TorchGeo's
mirror, which nests the class directories more deeply.
"""

import dataclasses
import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import huggingface_hub

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.data.config import DataConfig
from msjax.data.example_spec import SPLITS, ExampleSpec
from msjax.data.readers import class_directories
from msjax.data.readers.file_discovery import find_rasters

DOWNLOAD_HINT = (
    "Set data.download=true to download it (2 GB), or extract EuroSAT_MS.zip from Zenodo record "
    "7711810."
)
_REPOSITORY = "torchgeo/eurosat"
_REVISION = "1ce6f1bfb56db63fd91b6ecc466ea67f2509774c"
_ARCHIVE_NAME = "EuroSATallBands.zip"
_ARCHIVE_MD5 = "5ac12b3b2557aa56e1826e981e8e200e"
_SPLIT_FILE_NAMES = {split: f"eurosat-{split}.txt" for split in SPLITS}


def list_sources(root: Path, config: DataConfig) -> list[ExampleSpec]:
    """Returns the chips in the class directories at any depth below `root`.

    If there are none and `data.download` is set, downloads them first. If `root` contains
    TorchGeo's three split files, they define the splits.

    Raises:
        UserError: If the download fails, the class directories do not have one parent within
            `root`, or a chip is in none of the split files.
    """
    chip_paths = find_rasters(root) if root.is_dir() else []
    if not chip_paths and config.download:
        _download_dataset(root)
        chip_paths = find_rasters(root)
    if not chip_paths:
        return []
    if config.reader_version > 1:
        _check_directory_structure(root, chip_paths)
    examples = class_directories.list_chips(chip_paths[0].parents[1], config.read_options)
    if all((root / name).exists() for name in _SPLIT_FILE_NAMES.values()):
        return _apply_split_files(examples, root)
    return examples


def _check_directory_structure(root: Path, chip_paths: Sequence[Path]) -> None:
    """Checks that the grandparent of the first chip is within `root`, and contains all classes."""
    first_path = chip_paths[0]
    if first_path.parent == root:
        raise UserError(
            f"data.path: {root} contains {first_path.name} outside any class directory. Move that "
            "file, or set data.path to the directory that contains the class directories.",
            key="data.path",
            path=root,
        )
    class_parent = first_path.parents[1]
    # Rasters in or next to an ancestor of `class_parent` are not chips, and are skipped.
    other_parents = sorted(
        directory
        for directory in {path.parent.parent for path in chip_paths}
        if not (directory.is_relative_to(class_parent) or class_parent.is_relative_to(directory))
    )
    if other_parents:
        listing = ", ".join(map(str, [class_parent, *other_parents]))
        raise UserError(
            f"data.path: {root} has class directories in several locations: {listing}. Set "
            "data.path to one of them, or use --config=folder, which reads split directories.",
            key="data.path",
            path=root,
        )


def _apply_split_files(examples: Sequence[ExampleSpec], root: Path) -> list[ExampleSpec]:
    split_by_stem = {
        PurePosixPath(line).stem: split
        for split, name in _SPLIT_FILE_NAMES.items()
        for line in (root / name).read_text().split()
    }
    assigned_examples = []
    for example in examples:
        split = split_by_stem.get(PurePosixPath(example.name).stem)
        if split is None:
            raise UserError(
                f"No eurosat-*.txt file in {root} lists {example.name}. Restore these split files, "
                "or delete them to let msjax split the data.",
                path=root,
            )
        assigned_examples.append(dataclasses.replace(example, split=split))
    return assigned_examples


def _download_dataset(root: Path) -> None:
    archive_path = _download_file(_ARCHIVE_NAME)
    split_paths = [_download_file(name) for name in _SPLIT_FILE_NAMES.values()]
    with archive_path.open("rb") as file:
        checksum = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if checksum != _ARCHIVE_MD5:
        raise UserError(
            f"{archive_path} has the MD5 checksum {checksum}; expected {_ARCHIVE_MD5}. Delete it "
            "and run again.",
            path=archive_path,
        )
    root.mkdir(parents=True, exist_ok=True)
    for path in split_paths:
        (root / path.name).write_bytes(path.read_bytes())
    with (
        file_io.write_atomically(root / "EuroSAT_MS") as temporary_path,
        zipfile.ZipFile(archive_path) as archive,
    ):
        archive.extractall(temporary_path)


def _download_file(name: str) -> Path:
    """Returns the path of a file of the repository in the Hugging Face cache."""
    try:
        path = huggingface_hub.hf_hub_download(
            _REPOSITORY, name, repo_type="dataset", revision=_REVISION
        )
    except Exception as error:  # The hub's client also raises the errors of its HTTP library.
        raise UserError(
            f"data.download: cannot download {name} of {_REPOSITORY} from the Hugging Face hub "
            f"({type(error).__name__}). Check the network connection.",
            key="data.download",
        ) from error
    return Path(path)
