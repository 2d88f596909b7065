"""How much input is accepted. But for its images and clips, a table is held in memory whole."""

from pathlib import Path

from ..domain.errors import InputError

MIB = 2**20
MAX_TEXT_BYTES = 1024 * MIB
MAX_UNPACKED_BYTES = 8192 * MIB
MAX_MEDIA_BYTES = 256 * MIB
MAX_REQUEST_FILE_BYTES = 8 * MIB
MAX_PARAMS_BYTES = MIB
MAX_REQUESTS_AT_ONCE = 10_000
MAX_COLUMNS = 20_000


def check_size(what: Path | str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{what} takes {size / MIB:,.1f} MiB; the limit is {limit // MIB:,} MiB. Use a smaller file.")


def check_request_count(what: Path | str, count: int) -> None:
    if count > MAX_REQUESTS_AT_ONCE:
        raise InputError(f"{what} has {count:,} requests; the limit is {MAX_REQUESTS_AT_ONCE:,}. File them in parts.")


def check_column_count(what: Path | str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{what} has {count:,} columns; the limit is {MAX_COLUMNS:,}. Keep fewer, or give an embedding as one list."
        )
