import pytest

from msjax.models import serialization
from tests.input_contract import create_model
from tests.sentinel2 import create_scene, write_image


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    """A segmentation model with random weights, which expects synthetic Sentinel-2 tiles."""
    return create_model(tmp_path_factory.mktemp("segmenter"), is_initialized=True)


@pytest.fixture(scope="session")
def segmenter_directory(segmenter, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved_segmenter")
    serialization.save_model(segmenter, directory)
    return directory


@pytest.fixture
def scene_path(tmp_path):
    return write_image(tmp_path / "scene.tif", create_scene()[0])
