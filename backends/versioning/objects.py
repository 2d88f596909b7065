"""The workspace's DVC repository, and what it calls the stored files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.tree import Tree

from ...algorithms.federation.shards import Shards
from ...domain.errors import RunFailed
from ...domain.manifest import FILE_NAME
from ..sites.hashes import file_hash
from ..workspace import Workspace

PARTIAL = ".partial"
"""Ends the name of an object that is still being copied into the cache."""

# DVC prints its advice for the command line on standard output.
logging.getLogger("dvc").setLevel(logging.WARNING)


def file_ids(shards: Shards) -> dict[Path, str]:
    """The manifest counts, since a client's name can be a person's."""
    return {path: file_hash(path, "md5") for path in (shards.folder / FILE_NAME, *shards.files)}


def object_ids(shards: Shards) -> set[str]:
    """DVC's ids of the files, and of the listing of their folder."""
    files, listing = file_ids(shards), Tree()
    for path, md5 in files.items():
        listing.add((path.name,), None, HashInfo("md5", md5))
    listing.digest()
    return {*files.values(), str(listing.oid)}


@contextmanager
def repository(workspace: Workspace) -> Iterator[Repo]:
    with reporting_dvc_errors(), Repo(str(workspace.root)) as repo:
        yield repo


@contextmanager
def reporting_dvc_errors() -> Iterator[None]:
    try:
        yield
    except DvcException as error:
        raise RunFailed(f"DVC stopped: {error}") from error
