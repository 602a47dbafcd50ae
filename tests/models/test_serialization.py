import json

import numpy as np
import pytest
import safetensors.numpy

import msjax
from msjax.models import serialization
from tests.assertions import raises_user_error
from tests.synthetic import create_random_model, sample_uniform


@pytest.fixture
def saved_model(tmp_path):
    model = create_random_model()
    serialization.save_model(model, tmp_path)
    return model


def test_loaded_model_equals_saved_model(saved_model, tmp_path):
    loaded_model, images = msjax.load(tmp_path), sample_uniform(2, 8, 8, 4)
    assert loaded_model.metadata == saved_model.metadata
    np.testing.assert_array_equal(loaded_model(images), saved_model(images))


@pytest.mark.usefixtures("saved_model")
def test_weights_of_another_network_are_rejected(tmp_path):
    safetensors.numpy.save_file({"other": np.ones(2)}, tmp_path / "weights.safetensors")
    with raises_user_error("model.json", path=tmp_path / "weights.safetensors"):
        msjax.load(tmp_path)


@pytest.mark.usefixtures("saved_model")
def test_newer_format_version_is_rejected(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 987654}))
    with raises_user_error(987654, path):
        msjax.load(tmp_path)


def test_directory_without_metadata_is_rejected(tmp_path):
    with raises_user_error("model.json", path=tmp_path):
        msjax.load(tmp_path)
