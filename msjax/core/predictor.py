"""The interface between models and analyses: functions from images to logits."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from flax import struct
from jax import Array

from msjax.core.arrays import select_channels
from msjax.core.types import PyTree, Task

# Maps float32 images [N, H, W, C] to logits [N, K] or [N, H, W, K].
type PredictFunction = Callable[[Array], Array]


@struct.dataclass
class Fused:
    """A predictor that is factorized into encoders and a head, as a callable pytree.

    An analysis that perturbs some bands reruns only the encoders that read them.

    Attributes:
        encoders: Each maps its channels of the images to features.
        head: Maps the list of all encoders' features to logits.
        channels: The channel indices that each encoder reads.
    """

    encoders: tuple[Callable[[Array], PyTree], ...]
    head: Callable[[Sequence[PyTree]], Array]
    channels: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)

    def __call__(self, images: Array) -> Array:
        """Returns the logits of `images` [N, H, W, C]."""
        branches = zip(self.encoders, self.channels, strict=True)
        return self.head(
            [encoder(select_channels(images, channels)) for encoder, channels in branches]
        )

    def remap_channels(self, source_indices: Sequence[int]) -> Fused:
        """Returns a copy that reads its channel `c` from image channel `source_indices[c]`."""
        channels = tuple(
            tuple(source_indices[channel] for channel in group) for group in self.channels
        )
        return dataclasses.replace(self, channels=channels)


@runtime_checkable
class Predictor(Protocol):
    """A `PredictFunction` that describes its inputs and outputs, as `Model` does.

    The analyses accept any `PredictFunction`. With a `Predictor`, they also accept band and class
    names, and reuse the features of its encoders.
    """

    @property
    def bands(self) -> tuple[str, ...]:
        """The name of each input channel."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each logit."""

    @property
    def task(self) -> Task:
        """The task that it was trained for."""

    def __call__(self, images: Array) -> Array:
        """Returns the logits of `images` [N, H, W, C]."""

    def factorize(self, channel_count: int) -> Fused:
        """Returns its encoders and head. A black box is one encoder and an identity head.

        Raises:
            UserError: If it does not read images of `channel_count` channels.
        """
