"""The `rescind` command. Each command imports what it needs, so that the light ones answer at once."""

import os
import sys

from ..domain.errors import RescindError


def main() -> None:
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
