"""Objects in S3 as a purge must see them: with their old versions, and with uploads that never finished."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Stored:
    key: str
    version: str | None = None
    upload: str | None = None


class Bucket:
    def __init__(self, filesystem: Any, location: str) -> None:
        """`filesystem` is an s3fs one, which holds the credentials. `location` is bucket/folder."""
        self._filesystem = filesystem
        self._name, _, folder = location.removeprefix("s3://").strip("/").partition("/")
        self._prefix = f"{folder}/" if folder else ""

    def find(self, is_meant: Callable[[str], bool]) -> list[Stored]:
        """Keys are relative to the folder. Delete markers hold no data, and are left out."""
        found = [
            Stored(entry["Key"], version=entry["VersionId"])
            for entry in self._listed("list_object_versions", "Versions", "VersionIdMarker", Prefix=self._prefix)
        ]
        # Some servers match an upload's prefix only if it is the whole key.
        uploads = self._listed("list_multipart_uploads", "Uploads", "UploadIdMarker")
        found += [
            Stored(entry["Key"], upload=entry["UploadId"]) for entry in uploads if entry["Key"].startswith(self._prefix)
        ]
        relative = [Stored(stored.key.removeprefix(self._prefix), stored.version, stored.upload) for stored in found]
        return [stored for stored in relative if is_meant(stored.key)]

    def uploads_of(self, keys: Iterable[str]) -> list[Stored]:
        """The unfinished uploads of these very keys. After a restart, MinIO lists them in no other way."""
        return [
            Stored(key, upload=entry["UploadId"])
            for key in keys
            for entry in self._listed("list_multipart_uploads", "Uploads", "UploadIdMarker", Prefix=self._prefix + key)
            if entry["Key"] == self._prefix + key
        ]

    def read(self, stored: Stored) -> bytes:
        from fsspec.asyn import sync

        body = self._call("get_object", Key=self._prefix + stored.key, VersionId=stored.version)["Body"]
        return sync(self._filesystem.loop, body.read)  # pyright: ignore[reportReturnType]

    def delete(self, stored: Stored) -> None:
        key = self._prefix + stored.key
        if stored.upload:
            self._call("abort_multipart_upload", Key=key, UploadId=stored.upload)
        else:
            self._call("delete_object", Key=key, VersionId=stored.version)

    def _listed(self, operation: str, field: str, marker: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            page = self._call(operation, **query)
            yield from page.get(field, ())
            if not page.get("IsTruncated"):
                return
            query |= {name: page[f"Next{name}"] for name in ("KeyMarker", marker) if page.get(f"Next{name}")}

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self._filesystem.call_s3(operation, Bucket=self._name, **arguments)
