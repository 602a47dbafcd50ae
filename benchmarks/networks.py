"""Idiomatic PyTorch networks for RGB + NIR, and msjax models with the same weights."""

import copy
import tempfile
from collections.abc import Callable

import jax
import numpy as np
import torch
from flax import traverse_util
from torch import nn
from torchvision import models, transforms
from torchvision.models.segmentation.deeplabv3 import DeepLabHead

import msjax
from msjax.core.bands import Band
from msjax.data.normalization import Scaling
from msjax.models.config import ModelConfig
from msjax.models.fusion import get_component
from msjax.models.initialization import assemble_model, get_learned_shapes
from msjax.models.metadata import ModelMetadata
from msjax.models.pretrained.torch_state_dict import convert_to_flax_layout, get_torch_name

# The input channels of each backbone.
type Branches = tuple[tuple[int, ...], ...]

# Early fusion has one backbone for all channels. Late fusion has one for RGB and one for NIR.
EARLY: Branches = ((0, 1, 2, 3),)
LATE: Branches = ((0, 1, 2), (3,))
CLASS_COUNT = 7
ON_GPU = jax.default_backend() == "gpu"
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
torch.backends.cudnn.benchmark = True  # XLA also autotunes its kernels.


def _build_backbone(name: str, band_count: int, *, is_dilated: bool) -> nn.Module:
    layers = nn.Sequential()
    if name == "vgg19":
        features = models.vgg19().features
        features[0] = nn.Conv2d(band_count, 64, 3, padding=1)
        for layer in features:
            if isinstance(layer, nn.MaxPool2d):
                layer.ceil_mode = True
        layers.add_module("features", features)
        return layers.append(nn.AdaptiveAvgPool2d(1))
    resnet = models.get_model(name, replace_stride_with_dilation=[False, is_dilated, is_dilated])
    resnet.conv1 = nn.Conv2d(band_count, 64, 7, 2, 3, bias=False)
    dropped_names = ("avgpool", "fc") if is_dilated else ("fc",)
    for layer_name, layer in resnet.named_children():
        if layer_name not in dropped_names:
            layers.add_module(layer_name, layer)
    return layers


class FusionNetwork(nn.Module):
    """A classifier or DeepLabv3, with a backbone for each group of adjacent channels."""

    def __init__(self, branches: Branches, backbone: str, *, is_segmentation: bool) -> None:
        """Creates the layers, with random weights."""
        super().__init__()
        self.branches, self.is_segmentation = branches, is_segmentation
        self.backbones = nn.ModuleList(
            _build_backbone(backbone, len(channels), is_dilated=is_segmentation)
            for channels in branches
        )
        if is_segmentation:
            self.classifier = DeepLabHead(2048 * len(branches), CLASS_COUNT)
            return
        if len(branches) > 1:
            self.hidden1, self.hidden2 = nn.Linear(1024, 512), nn.Linear(512, 512)
        self.fc = nn.Linear(2048 if backbone == "resnet50" else 512, CLASS_COUNT)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Returns logits [N, K] or [N, K, H, W] for `images` [N, C, H, W]."""
        features = []
        for backbone, channels in zip(self.backbones, self.branches, strict=True):
            inputs = images[:, channels[0] : channels[-1] + 1]
            features.append(backbone(inputs.contiguous(memory_format=torch.channels_last)))
        x = torch.cat(features, 1)
        if self.is_segmentation:
            return nn.functional.interpolate(self.classifier(x), images.shape[2:], mode="bilinear")
        x = x.flatten(1)
        if len(self.branches) > 1:
            x = self.hidden2(self.hidden1(x).relu()).relu()
        return self.fc(x)


def to_tensor(images: np.ndarray) -> torch.Tensor:
    """Converts [N, H, W, C] to a tensor [N, C, H, W] in channels-last memory format."""
    return torch.from_numpy(images).to(DEVICE).permute(0, 3, 1, 2)


def generate_images(count: int, side: int, band_count: int = 4) -> np.ndarray:
    """Returns uniform noise in [0, 1], with a random offset for each image and band."""
    generator = np.random.default_rng(0)
    noise = generator.random((count, side, side, band_count), np.float32)
    offsets = generator.random((count, 1, 1, band_count), np.float32)
    return (noise + offsets) / 2


def build_model_pair(
    branches: Branches, *, is_segmentation: bool = False, backbone: str | None = None
) -> tuple[FusionNetwork, msjax.Model]:
    """Returns a random network with calibrated BatchNorm statistics, in PyTorch and in msjax."""
    torch.manual_seed(0)
    backbone = backbone or ("resnet50" if is_segmentation else "resnet34")
    config = ModelConfig(backbone=backbone, head="deeplabv3")
    metadata = _create_metadata(config, branches, is_segmentation=is_segmentation)
    network = FusionNetwork(branches, backbone, is_segmentation=is_segmentation)
    network = network.to(DEVICE, memory_format=torch.channels_last)
    _calibrate_batch_norm(network, len(metadata.bands))
    return network.eval(), _convert_to_msjax(network, metadata)


def _calibrate_batch_norm(network: nn.Module, band_count: int) -> None:
    layers = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for layer in layers:
        layer.momentum = 1.0
        layer.weight.data.uniform_(0.2, 0.6)  # As small as in a trained network.
    with torch.no_grad():
        network(to_tensor(generate_images(8, 64, band_count)))
    for layer in layers:
        layer.momentum = 0.1


def _create_metadata(
    config: ModelConfig, branches: Branches, *, is_segmentation: bool
) -> ModelMetadata:
    """Returns the metadata of a model for 8-bit files that does not standardize its input."""
    band_count = max(map(max, branches)) + 1
    names = ("red", "green", "blue", "nir", *(f"band{n}" for n in range(5, band_count + 1)))
    bands = tuple(map(Band, names[:band_count]))
    zeros, ones = (0.0,) * band_count, (1.0,) * band_count
    return ModelMetadata(
        config,
        bands,
        branches,
        classes=tuple(map(str, range(CLASS_COUNT))),
        scaling=Scaling(
            low=zeros,
            high=(255.0,) * band_count,
            mean=zeros,
            std=ones,
            # The range of plausible image means, which the check for mismatched units uses.
            dimmest=zeros,
            brightest=ones,
            is_8_bit=True,
        ),
        file_bands=bands,
        codes=tuple(range(CLASS_COUNT)) if is_segmentation else None,
    )


def _convert_to_msjax(network: FusionNetwork, metadata: ModelMetadata) -> msjax.Model:
    # The copy prevents the two models from sharing memory.
    state_dict = copy.deepcopy(network).cpu().state_dict()
    values = {}
    for path, shape in get_learned_shapes(metadata).items():
        name, component = get_torch_name(path, metadata.head_spec), get_component(path)
        branch_index = path[1].removeprefix("encoders_")
        if component == "backbone":
            name = f"backbones.{branch_index}.{name}"
        array = state_dict[name].numpy()
        if component == "neck":  # Each neck has its branch's slice of the input channels.
            array = np.split(array, len(metadata.branches), 1)[int(branch_index)]
        values[path] = convert_to_flax_layout(array, shape)
    return assemble_model(metadata, values, (metadata.scaling.mean, metadata.scaling.std))


def compile_network(network: nn.Module, **options: bool) -> nn.Module:
    """Applies `torch.compile`, with CUDA graphs on a GPU."""
    return torch.compile(network, options={"triton.cudagraphs": ON_GPU, **options})


def make_torch_predictor(network: nn.Module) -> Callable[[np.ndarray], np.ndarray]:
    """Returns `network` as an inference function with msjax's array layouts."""

    @torch.inference_mode()
    def compute_logits(images: np.ndarray) -> np.ndarray:
        return network(to_tensor(images)).movedim(1, -1).cpu().numpy()

    return compute_logits


def make_onnx_predictor(
    network: nn.Module, example_images: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns `network` as an ONNX Runtime function, for the shape of `example_images`."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as directory:
        path, example = f"{directory}/network.onnx", to_tensor(example_images).contiguous()
        torch.onnx.export(network, (example,), path, input_names=["x"], dynamo=False)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def compute_logits(images: np.ndarray) -> np.ndarray:
        (logits,) = session.run(None, {"x": np.moveaxis(images, -1, 1).copy()})
        return np.moveaxis(logits, 1, -1)

    return compute_logits


def convert_to_torch(model: msjax.Model) -> nn.Module:
    """Returns an early-fusion ResNet-34 classifier as a PyTorch module with frozen weights."""
    network = models.resnet34(num_classes=len(model.classes))
    network.conv1 = nn.Conv2d(len(model.bands), 64, 7, 2, 3, bias=False)
    state_dict = network.state_dict()
    for path, array in traverse_util.flatten_dict(model.variables).items():
        if path[0] != "input":
            axes = (3, 2, 0, 1) if array.ndim == 4 else None
            tensor = torch.tensor(np.transpose(np.array(array), axes))
            state_dict[get_torch_name(path, model.metadata.head_spec)].copy_(tensor)
    mean, std = (model.variables["input"]["encoders_0"][name].tolist() for name in ("mean", "std"))
    classifier = nn.Sequential(transforms.Normalize(mean, std), network)
    return classifier.eval().requires_grad_(False).to(DEVICE, memory_format=torch.channels_last)
