"""The entry point of the command line, and its exit statuses."""

import signal
import sys
from collections.abc import Sequence

from msjax.cli import commands, process_setup
from msjax.cli.arguments import format_error, parse_arguments
from msjax.core.errors import UserError
from msjax.runtime import signals


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status: 2 for invalid input, 1 for an I/O error."""
    options = None
    try:
        options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        process_setup.keep_freed_memory()
        process_setup.enable_deterministic_gpu_ops()
        process_setup.configure_logging()
        commands.initialize_distributed_runtime(options)
        if not getattr(options, "job", None):  # Parallel jobs would contend for the cache's lock.
            process_setup.enable_compilation_cache()
        with signals.handle_stop_signals():
            commands.run_command(options)
    except (UserError, OSError) as error:
        print(f"msjax: error: {format_error(error, options)}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as interrupt:
        print("msjax: interrupted. Run the same command to resume.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal", signal.SIGINT)  # The shell's convention.
    return 0


if __name__ == "__main__":
    sys.exit(main())
