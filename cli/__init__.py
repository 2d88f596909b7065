"""The `rescind` command. Each command imports what it needs, so that the light ones answer at once."""

import atexit
import gc
import os
import sys

from ..domain.errors import RescindError


def main() -> None:
    # The libraries make millions of objects that live to the end, and collecting among them takes seconds.
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
    from .app import app
    from .output import complain

    try:
        app()
    except RescindError as error:
        complain(str(error), "Error")
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os._exit(0)
    except OSError as error:
        complain(str(error), "Error")
        sys.exit(1)
