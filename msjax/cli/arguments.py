"""Parses the command line. Each flag's `dest` is the name of the library's argument."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from msjax.core import paths
from msjax.core.errors import UserError, make_unknown_name_error

_STUDY_COMMANDS = {
    "study": "train missing models, run missing analyses and write the report (the default)",
    "train": "train the missing models",
    "evaluate": "run the missing analyses, and write results.csv",
    "report": "write results.csv and report.html from the stored counts",
    "inspect": "check a dataset without training",
    "prepare": "write raw scenes as chips or tiles, in WORKDIR/prepared",
}
_OTHER_COMMANDS = {
    "predict": "classify chips, or map scenes, with a trained model",
    "import": "convert a PyTorch network whose input was (values / scale - mean) / std",
}
# An argument in an error message, as in `sensor` or `sensor=naip`.
_QUOTED_ARGUMENT = re.compile(r"`(?P<name>\w+)(?P<value>=[^`]*)?`")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


class _StorePath(argparse.Action):
    """Validates and stores a local path. With `type=`, argparse would discard the error message."""

    def __call__(self, _: object, options: object, value: Any, flag: str | None = None) -> None:
        setattr(options, self.dest, paths.parse_local_path(self.option_strings[0], value))


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Returns the command and its flags, with the text of each `--config.KEY` in `overrides`.

    Raises:
        UserError: If a command or flag is unknown or invalid, or a path is a URL.
    """
    flags, overrides = _split_overrides(arguments)
    commands = [*_STUDY_COMMANDS, *_OTHER_COMMANDS]
    if flags and not flags[0].startswith("-") and flags[0] not in commands:
        raise make_unknown_name_error("COMMAND", "command", flags[0], commands)
    if not flags or flags[0] not in (*commands, "-h", "--help"):
        flags.insert(0, "study")
    options = _build_parser().parse_args(flags)
    if overrides and options.command in (*_OTHER_COMMANDS, "report"):
        key = next(iter(overrides))
        raise UserError(
            f"The {options.command} command does not accept --config.{key}. Config keys apply to "
            "study, train, evaluate, inspect and prepare.",
            key=key,
        )
    if getattr(options, "config", None):
        paths.parse_local_path("--config", options.config)
    for key, value in overrides.items():
        # `value` may be a list, so each entry is checked.
        if any(map(paths.is_url, re.split(r"""[,+'"(\[]""", value))):
            from msjax.config import resolve_paths  # Imports JAX, so only if there is a URL.

            resolve_paths({key: value})
    options.overrides = overrides
    return options


def format_error(error: Exception, options: argparse.Namespace | None) -> str:
    """Returns the message of `error` on one line, with each `name` of an option as `--name`."""

    def format_flag(match: re.Match[str]) -> str:
        name = match["name"]
        if not hasattr(options, name):
            return match[0]
        return f"--{name.removesuffix('_path').replace('_', '-')}{match['value'] or ''}"

    return " ".join(_QUOTED_ARGUMENT.sub(format_flag, str(error)).splitlines())


def _split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Splits `arguments` into ordinary flags and the value of each `--config.KEY`, by key."""
    flags, overrides = [], {}
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("--config."):
            flags.append(argument)
            continue
        key, equals_sign, value = argument.removeprefix("--config.").partition("=")
        if not equals_sign:
            value = next(remaining, "--")
            if value.startswith("--"):
                raise UserError(f"{argument} requires a value. Write {argument}=VALUE.", key=key)
        overrides[key] = value
    return flags, overrides


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="msjax",
        description="Finds which bands a multispectral model relies on, and how it breaks.",
        epilog="Try `msjax --config=quickstart`, or for your own chips `msjax --config=folder "
        "--config.data.path=CHIPS --config.data.sensor=sentinel2 --workdir=runs/mine`.",
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for command, text in _STUDY_COMMANDS.items():
        subparser = subparsers.add_parser(
            command,
            help=text,
            description=text,
            allow_abbrev=False,
            epilog="--config.KEY=VALUE sets any config key, as in --config.models=early,late.",
        )
        _add_study_flags(subparser, is_parallel=command in ("study", "train", "evaluate"))
    for command, add_flags in (("predict", _add_predict_flags), ("import", _add_import_flags)):
        text = _OTHER_COMMANDS[command]
        add_flags(subparsers.add_parser(command, help=text, description=text))
    return parser


def _add_path_flag(
    parser: argparse.ArgumentParser, dest: str, description: str, *, required: bool = False
) -> None:
    name = dest.removesuffix("_path")
    parser.add_argument(
        f"--{name}",
        dest=dest,
        metavar=name.upper(),
        action=_StorePath,
        required=required,
        help=description,
    )


def _add_study_flags(parser: argparse.ArgumentParser, *, is_parallel: bool) -> None:
    parser.add_argument(
        "--config",
        help="a Python file with get_config(), or a name such as quickstart or folder; "
        "default: the config that is stored in the workdir",
    )
    _add_path_flag(parser, "workdir", "default: runs/<config name>")
    if is_parallel:
        parser.add_argument(
            "--job",
            type=_parse_job,
            metavar="I/N",
            help="run shard I, from 0, of N jobs that share the workdir",
        )
        _add_distributed_flags(parser)


def _add_distributed_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--distributed", action="store_true", help="run as one process of a Slurm job or a TPU pod")
    add("--coordinator", metavar="HOST:PORT", help="the address of process 0, for manual setup")
    add("--processes", type=int, help="the total number of processes, for manual setup")
    add("--process", type=int, help="the index of this process, from 0")


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_path_flag(parser, "model", "a model directory", required=True)
    _add_path_flag(
        parser, "input_path", "a raster, a directory, or a pattern of band files", required=True
    )
    _add_path_flag(
        parser,
        "output_path",
        "a CSV for chips; a GeoTIFF for a map, or a directory for several",
        required=True,
    )
    add("--sensor", help="the input's sensor, if its bands differ from the training data's")
    add(
        "--bands",
        type=_parse_names,
        default=(),
        help="the input's band names in file order, separated by commas; instead of --sensor",
    )
    add(
        "--data-scale",
        type=_parse_numbers,
        default=(),
        help="physical value = stored value * scale + offset; one number, or one for each band of "
        "the input; overrides its metadata",
    )
    add("--data-offset", type=_parse_numbers, default=(), help="the offset; see --data-scale")
    add("--data-pixel-size", type=float, help="in meters, if georeferencing is missing or wrong")
    _add_path_flag(parser, "pan_path", "the pan band, for a segmenter of pansharpened scenes")
    _add_path_flag(parser, "confidence_path", "also write each pixel's probability to this GeoTIFF")
    add("--tile", type=int, help="the window size in pixels; default: as in training")
    add("--overlap", type=int, help="in pixels; default: a quarter of a window, or half a patch")
    _add_distributed_flags(parser)


def _add_import_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_path_flag(parser, "weights", "its state dict: .safetensors or .pth", required=True)
    _add_path_flag(parser, "output_path", "the model directory to create", required=True)
    add("--architecture", required=True, help="such as resnet34 or deeplabv3_resnet50")
    add("--mean", type=_parse_numbers, required=True, help="one number, or one for each band")
    add("--std", type=_parse_numbers, required=True, help="one number, or one for each band")
    add(
        "--scale",
        type=_parse_numbers,
        default=255,
        help="the divisor of the stored values; default: 255",
    )
    add("--bands", type=_parse_names, default=(), help="the name of each input channel")
    add("--sensor", help="the sensor that --bands belong to")
    add("--classes", type=_parse_class_names, default=(), help="the name of each output")
    add("--size", type=int, help="the size in pixels that chips were resized to")


def _parse_job(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 0 to N - 1; got {text!r}")
    return int(match[1]), int(match[2])


def _parse_names(text: str) -> tuple[str, ...]:
    from msjax.core.config_fields import split_commas_and_pluses  # Imports pydantic.

    return split_commas_and_pluses(text)


def _parse_class_names(text: str) -> tuple[str, ...]:
    from msjax.core.config_fields import split_commas

    return split_commas(text)


def _parse_numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, _parse_names(text)))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected comma-separated numbers; got {text!r}"
        ) from None
