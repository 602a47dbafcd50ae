"""A trained model: a callable pytree of weights, with its metadata."""

import os
from collections.abc import Sequence

import numpy as np
from flax import struct
from jax import Array

from msjax.core.bands import BandName
from msjax.core.errors import UserError
from msjax.core.paths import parse_local_path
from msjax.core.predictor import Fused
from msjax.core.types import HostOrDeviceArray, PyTree, Task
from msjax.core.validation import check_images
from msjax.models.fusion import count_parameters, factorize_network
from msjax.models.metadata import ModelMetadata
from msjax.runtime import inference


@struct.dataclass
class Model:
    """A function from images to logits, with the metadata of its bands, classes and scaling.

    If it is passed to a jitted function as an argument, models with other weights reuse the
    compiled program.

    Attributes:
        metadata: The content of its model.json.
        variables: Its Flax variables.
    """

    metadata: ModelMetadata = struct.field(pytree_node=False)
    variables: PyTree

    def __call__(self, images: HostOrDeviceArray) -> Array:
        """Computes logits.

        Args:
            images: [N, H, W, C] or [H, W, C], nominally in [0, 1], in the order of `bands`.

        Returns:
            Logits [N, K] or, for segmentation, [N, H, W, K]. N is omitted for a single image.
        """
        check_images(images)
        if images.ndim == 3:
            return self(images[None])[0]
        return inference.run_inference_in_blocks(self.factorize(images.shape[-1]), images)

    def __repr__(self) -> str:
        """Returns its architecture, the bands of each branch, and its class count."""
        branches = " | ".join(
            "+".join(self.bands[channel] for channel in channels)
            for channels in self.metadata.branches
        )
        return f"Model({self.metadata.architecture} on {branches}, {len(self.classes)} classes)"

    @property
    def card(self) -> ModelMetadata:
        """An alias of `metadata`."""
        return self.metadata

    @property
    def bands(self) -> tuple[str, ...]:
        """The name of each input channel."""
        return tuple(map(BandName.from_band, self.metadata.bands))

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each logit."""
        return self.metadata.classes

    @property
    def task(self) -> Task:
        """The task that it was trained for."""
        return self.metadata.task

    @property
    def majority(self) -> int | None:
        """The index of the majority class of its training split, if known."""
        return self.metadata.majority

    @property
    def unscored(self) -> tuple[int, ...]:
        """The indices of the classes that mean IoU excludes."""
        return self.metadata.unscored

    @property
    def parameter_count(self) -> int:
        """The number of trainable scalars."""
        return count_parameters(self.metadata.build_network())

    def budget(self, amount: float | Sequence[float]) -> np.ndarray:
        """Converts a perturbation budget from the files' units to an attack's `epsilon` [C].

        Args:
            amount: One value for all bands, or one for each band.
        """
        ranges = np.subtract(self.metadata.scaling.high, self.metadata.scaling.low)
        if np.shape(amount) not in ((), ranges.shape):
            raise UserError(
                f"`amount` must be one number, or one for each of {', '.join(self.bands)}; got "
                f"shape {np.shape(amount)}.",
                key="amount",
            )
        return np.divide(amount, ranges).astype(np.float32)

    def factorize(self, channel_count: int) -> Fused:
        """Returns its encoders and head as separate functions.

        Raises:
            UserError: If it does not read images of `channel_count` channels.
        """
        if channel_count != len(self.bands):
            raise UserError(
                f"`images` has {channel_count} channels, but the model reads {len(self.bands)} "
                f"({', '.join(self.bands)}). `model.read` returns them in that order, on the last "
                "axis.",
                key="images",
            )
        return factorize_network(self.metadata.build_network(), self.variables)

    def read(
        self,
        path: str | os.PathLike[str],
        *,
        sensor: str | None = None,
        bands: Sequence[str] = (),
        data_scale: float | Sequence[float] = (),
        data_offset: float | Sequence[float] = (),
        data_pixel_size: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reads an image with the bands, units, preprocessing and pixel size of the training data.

        Args:
            path: A raster or a satellite product.
            sensor: The file's sensor. It is needed only if the file does not describe its bands and
                they differ from those of the training files.
            bands: Alternatively, the names of its bands, in file order.
            data_scale: The scale in `physical value = stored value * scale + offset`: one number,
                or one for each band. It overrides the file's metadata, and disables the error for
                values that do not match the training data's units.
            data_offset: The offset in that formula.
            data_pixel_size: The pixel size in meters, if the georeferencing is missing or wrong.

        Returns:
            The image, float32 [H, W, C], and a bool mask [H, W] that is False at nodata pixels.

        Raises:
            UserError: If the image cannot be converted to the model's input.
        """
        # These imports load the vector file libraries, which inference on arrays does not need.
        from msjax.data.readers import registry, scenes
        from msjax.models import input_reader
        from msjax.models.input_overrides import InputOverrides

        overrides = InputOverrides.from_arguments(
            sensor=sensor,
            bands=bands,
            data_scale=data_scale,
            data_offset=data_offset,
            data_pixel_size=data_pixel_size,
        )
        rasters = scenes.find_input_rasters(
            registry.expand_path("`path`", str(parse_local_path("`path`", path))),
            overrides.get_read_options(self.metadata),
            stack=len(self.metadata.file_bands) > 1,
        )
        if len(rasters) != 1:
            raise UserError(
                f"`path` must be one image, but {path} contains {len(rasters)}.",
                key="path",
                path=path,
            )
        (model_input,) = input_reader.apply_input_contract(
            self.metadata, rasters, overrides, as_scenes=self.task.is_segmentation
        )
        return input_reader.read_input(self.metadata, model_input)
