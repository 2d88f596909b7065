"""Where long work says what it is doing: `info` for a step, `debug` for a tick within one. Never an identity."""

import logging

progress = logging.getLogger("rescind.progress")
