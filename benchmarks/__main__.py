"""Times msjax against peer libraries such as PyTorch, with the same weights, on a GPU if any."""

import argparse
import os
import re
import subprocess
import sys

from msjax.cli import process_setup


def parse_arguments() -> argparse.Namespace:
    """Parses the command line."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        help="run only the benchmarks whose name contains one of these words; "
        "`corruptions` selects those tables",
    )
    parser.add_argument("--sweep", action="store_true", help="time 30 other shapes instead")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    parser.add_argument(
        "--keep-freed-memory",
        action="store_true",
        help="apply the malloc settings of msjax's command line to all libraries",
    )
    return parser.parse_args()


def main() -> None:
    """Prints a Markdown table of the selected rows."""
    options = parse_arguments()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs GPU memory too.
    process_setup.enable_deterministic_gpu_ops()  # Slower, but the command line uses it too.
    if options.keep_freed_memory:
        process_setup.keep_freed_memory()

    from benchmarks import rows, timing
    from benchmarks.networks import ON_GPU

    default_rows = rows.GPU_ROWS if ON_GPU else rows.CPU_ROWS
    selected_rows = rows.SWEEP_ROWS if options.sweep else default_rows
    if options.row:
        name = f"{options.row}, memory kept" if options.keep_freed_memory else options.row
        print(*timing.run_benchmark(name, selected_rows[options.row]()), sep="\n", flush=True)
        return
    print(timing.format_header(), flush=True)
    # Each row runs in a new process, so that none inherits a heap or compiled programs.
    for name in selected_rows:
        if not options.words or any(word in name for word in options.words):
            command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], f"--row={name}"]
            subprocess.run(command, check=True)
            # Training and scene prediction usually run from the command line, so they are also
            # timed with its malloc settings.
            if re.search("training|scene", name) and not (options.keep_freed_memory or ON_GPU):
                subprocess.run([*command, "--keep-freed-memory"], check=True)
    if not options.sweep and (not options.words or "corruptions" in options.words):
        from benchmarks import corruptions

        corruptions.print_tables()


main()
