"""Resolves `model.pretrained` to a state dict, downloading named weights into their cache."""

from pathlib import Path

import huggingface_hub

from msjax.core.errors import UserError
from msjax.models import registry
from msjax.models.config import ModelConfig
from msjax.models.pretrained.torch_state_dict import StateDict, load_with_torch, read_state_dict
from msjax.models.specs import HubWeights, TorchHubWeights


def load_pretrained_weights(config: ModelConfig) -> StateDict | None:
    """Returns the weights that `config.pretrained` names, or None if it is `none`.

    Raises:
        UserError: If the backbone has no such weights at `config.width`, or they cannot be loaded.
    """
    name = config.pretrained
    if name == "none":
        return None
    if name not in registry.list_pretrained_names():
        return read_state_dict(Path(name))
    source = registry.get_backbone(config.backbone).pretrained.get(name)
    if source is None:
        backbones = [key for key, spec in registry.BACKBONES.items() if name in spec.pretrained]
        raise UserError(
            f"model.pretrained={name} is not available for model.backbone={config.backbone}. Set "
            f"model.backbone to {' or '.join(backbones)}, or set model.pretrained=none.",
            key="model.pretrained",
        )
    if config.width != source.width:
        raise UserError(
            f"model.width={config.width} does not match the {name} weights, whose width is "
            f"{source.width}. Set model.pretrained=none.",
            key="model.width",
        )
    if isinstance(source, HubWeights):
        return _download_from_hub(source)
    return _download_with_torch(source)


def _download_from_hub(source: HubWeights) -> StateDict:
    try:
        path = huggingface_hub.hf_hub_download(source.repository, "model.safetensors")
    except Exception as error:  # The client also raises the errors of its HTTP library.
        raise UserError(
            f"model.pretrained: cannot download {source.repository} from the Hugging Face Hub "
            f"({type(error).__name__}). Check the connection, set model.pretrained to the path of "
            "its model.safetensors, or set it to none for random initialization.",
            key="model.pretrained",
        ) from error
    return read_state_dict(Path(path))


def _download_with_torch(source: TorchHubWeights) -> StateDict:
    return load_with_torch(
        lambda torch, **options: torch.hub.load_state_dict_from_url(
            source.url, check_hash=True, **options
        ),
        source.url,
        key="model.pretrained",
    )
