"""Makes `python -m msjax` the same program as `msjax`."""

from msjax.main import main

raise SystemExit(main())
