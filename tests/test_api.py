"""Properties of the public Python API that span several packages.

The fixture `chips` is a directory of synthetic chips, and `study` is the output directory of a
finished training and analysis run on them, with early-fusion and late-fusion models.
"""

import subprocess
import sys

import jax
import numpy as np
import pytest

import msjax
from tests import synthetic
from tests.assertions import raises_user_error


def test_import_is_lazy_and_initializes_no_backend():
    program = """
import sys, msjax
assert "jax" not in sys.modules
# These entry points may import the raster and config libraries.
file_entry_points = {"run_study", "load_study", "StudyResults", "predict_scene"}
file_entry_points |= {name for name in msjax.__all__ if "analysis" in name.lower()}
file_entry_points |= {"Additive", "MetricKey"}
for name in set(msjax.__all__) - file_entry_points:
    getattr(msjax, name)
heavy_modules = {"grain", "rasterio", "cv2", "orbax", "ml_collections"} & set(sys.modules)
assert not heavy_modules, heavy_modules
for name in file_entry_points:
    getattr(msjax, name)
assert not {"grain", "orbax"} & set(sys.modules)
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_loaded_model_reproduces_the_scores_of_its_study(study, chips):
    model = msjax.load(study / "models" / "late-seed1")
    assert (model.bands, model.classes) == (synthetic.BANDS, synthetic.CLASSES)
    test_rows = synthetic.read_csv_rows(study / "splits.csv", split="test")
    # The CSV writer may prefix an id with an apostrophe, to escape it for spreadsheets.
    paths = [row["id"].lstrip("'") for row in test_rows]
    images = np.stack([model.read(chips / path)[0] for path in paths])
    labels = np.array([model.classes.index(path.split("/")[0]) for path in paths])

    def read_score(**filters):
        (row,) = synthetic.read_csv_rows(study / "results.csv", model="late", seed="1", **filters)
        return pytest.approx(float(row["value"]))

    logits = jax.jit(lambda model, images: model(images))(model, images)
    expected_accuracy = read_score(analysis="clean", metric="accuracy")
    assert (logits.argmax(-1) == labels).mean().item() == expected_accuracy
    assert msjax.evaluate(model, (images, labels)).accuracy == expected_accuracy
    scores = msjax.perceptual_score(
        jax.random.key(0), model, (images, labels), groups={"nir": ("nir",)}
    )
    assert scores["nir"].task_normalized == read_score(bands="nir", metric="task_normalized")


def compute_channel_means(images):
    return images.mean((1, 2))[:, :3]


def test_second_call_with_other_values_compiles_nothing(caplog, study, chips):
    labels, masks = np.arange(6) % 3, np.zeros((6, 8, 8), int)

    def call_public_functions(seed):
        key, model = jax.random.key(seed), msjax.load(study / "models" / f"early-seed{seed}")
        images = synthetic.sample_uniform(6, 8, 8, 4, seed=seed)
        model(model.read(next(chips.glob("*/*.tif")))[0])
        msjax.table(msjax.evaluate(model, msjax.load_examples(study, model)))
        msjax.evaluate(compute_channel_means, (images, labels))
        msjax.perceptual_score(key, model, (images, labels), groups={"a": (seed,)})
        msjax.corrupt(key, images, "shot_noise", severity=1 + seed, bands=(seed,))
        msjax.corrupt_labels(key, masks, "elastic_transform", severity=1 + seed)
        msjax.shapley_values(key, model, (images, labels), groups={"a": (seed,), "b": (3,)})
        msjax.select_bands(images, (0.5, 1 + seed))
        msjax.attack_scores(key, model, (images, labels), epsilons=[0.1] * (1 + seed))
        msjax.worst_case(key, model, images, labels, epsilon=0.1 + seed)
        msjax.fgsm(model, images, labels, epsilon=0.1 + seed, least_likely=bool(seed))
        msjax.pgd(key, model, images, labels, epsilon=0.1 + seed, steps=2 + seed, bands=(seed,))
        attacked = msjax.hide_class(jax.nn.log_softmax, images, seed, epsilon=0.1 + seed)
        msjax.hiding_shares(images[0], attacked[0], seed)

    with jax.log_compiles():
        call_public_functions(0)
        assert "Compiling" in caplog.text
        caplog.clear()
        call_public_functions(1)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("images", "expected_values"),
    [
        (synthetic.sample_uniform(2, 8, 8, 3), (3, *synthetic.BANDS)),
        (np.zeros((2, 8, 8, 4), np.uint16), ("uint16",)),
    ],
)
def test_model_rejects_wrong_channel_count_or_dtype(images, expected_values):
    model = msjax.Model(synthetic.create_model_metadata(), None)
    with raises_user_error(*expected_values, key="images"):
        model(images)
