"""A search of a stored workspace for traces of the machine that made it."""

import io
import re
import tarfile
import zlib

import pyarrow.parquet as pq

HOME = "/srv"
"""Where the workspaces seem to lie while they are made."""

_LOCAL_PATH = re.compile(rb"(?<!\.dvc)/(?:home|root|tmp|work|Users|var|opt|usr|mnt)/[\w.-]+|site-packages")


def traces(archive_path, *names):
    """Each (member, text) where a member's name or decompressed content has a local path or one of the names."""
    found = set()
    with tarfile.open(archive_path) as archive:
        for member in archive:
            assert not member.name.endswith(".pack"), "packed git objects would not be searched"
            content = archive.extractfile(member).read() if member.isfile() else b""
            if content.startswith(b"PAR1"):
                content += repr(pq.read_table(io.BytesIO(content)).to_pydict()).encode()
            elif re.search(r"\.git/objects/../.", member.name):
                content = zlib.decompress(content)
            content += "\n".join(["", member.name, member.linkname, member.uname, member.gname]).encode()
            texts = [*_LOCAL_PATH.findall(content), *(name.encode() for name in names if name.encode() in content)]
            found |= {(member.name, text.decode()) for text in texts}
    return found
