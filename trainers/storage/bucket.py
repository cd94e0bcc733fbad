"""S3 and Google Cloud Storage, through obstore.

A bucket has no folders: one exists while there are objects below it. Only objects are ever asked
about, never the bucket itself, so Google's role `storage.objectAdmin` is enough.
"""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO

import obstore
from obstore import exceptions
from obstore.store import GCSStore, S3Store

from trainers.errors import StorageError, one_line
from trainers.storage.backend import Entry
from trainers.storage.retries import retried

READ_AHEAD = 256 << 10
# A download may take long, but no silence does.
CLIENT: Any = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h"}
# `read_timeout` also counts the time to send a request. A large upload sends twelve parts of 5 MiB
# at once, which this much time allows on a link of 0.6 Mbit/s.
LARGE_UPLOAD_CLIENT: Any = CLIENT | {"read_timeout": "15m"}
LARGE_UPLOAD_BYTES = 256 << 10
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
# `Location` retries.
NO_RETRIES: Any = {
    "max_retries": 0,
    "retry_timeout": timedelta(seconds=1),
    "backoff": {
        "init_backoff": timedelta(seconds=1),
        "max_backoff": timedelta(seconds=1),
        "base": 2,
    },
}
SIGN_IN = {
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    "s3": "Set AWS_PROFILE or the AWS_ keys, or run `aws sso login`.",
}
_EPOCH = datetime.fromtimestamp(0, UTC)

Store = GCSStore | S3Store
OpenStore = Callable[[Any], Store]  # takes the HTTP client's options


class Bucket:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._scheme, _, name = uri.partition("://")
        open_store = _gcs(name) if self._scheme == "gs" else _s3(name)
        self._store = open_store(CLIENT)
        self._store_for_large_uploads = open_store(LARGE_UPLOAD_CLIENT)

    def file(self, uri: str) -> Entry | None:
        if key := self._key(uri):
            with suppress(FileNotFoundError), self._errors():
                return self._entry(obstore.head(self._store, key))
        return None

    def is_folder(self, uri: str) -> bool:
        return next(self._below(uri), None) is not None

    def names_in(self, uri: str) -> list[str]:
        prefix = self._key(uri)
        with self._errors():
            found = obstore.list_with_delimiter(self._store, prefix or None)
        keys = {*found["common_prefixes"], *(each["path"] for each in found["objects"])} - {prefix}
        return [key.rpartition("/")[2] for key in keys]

    def files_below(self, uri: str) -> list[Entry]:
        return list(self._below(uri))

    def open(self, uri: str) -> BinaryIO:
        if not (entry := self.file(uri)):
            raise FileNotFoundError(errno.ENOENT, "There is no such object", uri)
        return io.BufferedReader(_Ranges(self, entry), READ_AHEAD)

    def read(self, uri: str) -> bytes:
        """Read it in one request, so that an overwrite meanwhile can't tear it."""
        with self._errors():
            return obstore.get(self._store, self._key(uri)).bytes().to_bytes()

    def read_range(self, uri: str, start: int, end: int) -> bytes:
        with self._errors():
            return obstore.get_range(self._store, self._key(uri), start=start, end=end).to_bytes()

    def write(self, uri: str, data: bytes) -> None:
        with self._errors():
            obstore.put(self._store_to_send(len(data)), self._key(uri), data)

    def create(self, uri: str, data: bytes) -> None:
        with self._errors():
            obstore.put(self._store_to_send(len(data)), self._key(uri), data, mode="create")

    def upload(self, uri: str, source: Path) -> None:
        with self._errors():
            obstore.put(self._store_to_send(source.stat().st_size), self._key(uri), source)

    def delete(self, uri: str) -> None:
        entries = [entry] if (entry := self.file(uri)) else self.files_below(uri)
        with self._errors():
            for entry in entries:
                with suppress(FileNotFoundError):
                    obstore.delete(self._store, self._key(entry.uri))

    def _store_to_send(self, size: int) -> Store:
        return self._store_for_large_uploads if size > LARGE_UPLOAD_BYTES else self._store

    def _below(self, uri: str) -> Iterator[Entry]:
        with self._errors():
            for page in obstore.list(self._store, self._key(uri) or None):
                for entry in map(self._entry, page):
                    # Some tools mark a folder by an empty object, whose last slash obstore drops.
                    if entry.size or self.file(entry.uri):
                        yield entry

    def _key(self, uri: str) -> str:
        return uri.removeprefix(self._uri).strip("/")

    def _entry(self, found: Any) -> Entry:
        microseconds = (found["last_modified"] - _EPOCH) // timedelta(microseconds=1)
        return Entry(f"{self._uri}/{found['path']}", found["size"], 1000 * microseconds)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.AlreadyExistsError as error:
            raise FileExistsError(errno.EEXIST, "The object exists") from error
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise StorageError(
                f"{self._uri} refuses these credentials. Give them access to its objects, or use "
                f"others. {SIGN_IN[self._scheme]}"
            ) from error
        except exceptions.BaseError as error:
            raise OSError(str(error).splitlines()[0]) from error


class _Ranges(io.RawIOBase):
    """An object as a seekable stream. It never asks for bytes past the end, which GCS refuses."""

    def __init__(self, bucket: Bucket, entry: Entry) -> None:
        self._bucket = bucket
        self._entry = entry
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._entry.size)[whence]
        if at < 0:
            raise OSError(errno.EINVAL, "That is before the start of the file")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._entry.size)

    def _take(self, most: int) -> bytes:
        start = self._at
        end = min(start + most, self._entry.size)
        if start >= end:
            return b""
        data = retried(self._bucket.read_range)(self._entry.uri, start, end)
        self._at = end
        return data


def _gcs(name: str) -> OpenStore:
    server = os.environ.get("STORAGE_EMULATOR_HOST")
    options: dict[str, Any] = {"retry_config": NO_RETRIES}
    if server:
        options["base_url"] = (server if "://" in server else f"http://{server}").rstrip("/")
    if server and "GOOGLE_APPLICATION_CREDENTIALS" not in os.environ:
        options["bearer_token"] = "emulated"
    else:
        options["credential_provider"] = _google_credentials(name)
    return lambda client: GCSStore(
        name, client_options=client | {"allow_http": bool(server)}, **options
    )


def _google_credentials(bucket: str) -> Callable[[], Any]:
    """google-auth knows federated and impersonated credentials, which obstore itself refuses."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError
    from obstore.auth.google import GoogleCredentialProvider

    try:
        credentials, _ = google.auth.default(scopes=[GOOGLE_SCOPE])
        provider = GoogleCredentialProvider(credentials)
        provider()
    except (DefaultCredentialsError, RefreshError) as error:
        raise StorageError(
            f"Found no valid credentials for gs://{bucket}: {one_line(error.args[0])}",
            remedy=SIGN_IN["gs"],
        ) from error
    except TransportError as error:
        raise OSError(str(error)) from error
    return provider


def _s3(name: str) -> OpenStore:
    """boto3 knows profiles, SSO and roles, and asks in which region the bucket is."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = boto3.Session()
        # It renews them ten minutes before they expire at the latest.
        credentials = Boto3CredentialProvider(session, ttl=timedelta(minutes=9))
        credentials()
    except (BotoCoreError, ValueError) as error:
        raise StorageError(f"Found no credentials for s3://{name}. {SIGN_IN['s3']}") from error
    client = session.client(
        "s3", config=Config(connect_timeout=5, retries={"total_max_attempts": 1})
    )
    try:
        answer = client.head_bucket(Bucket=name)
    except ClientError as refusal:  # It names the region even so.
        answer = refusal.response
    except BotoCoreError as error:
        raise OSError(str(error)) from error
    headers = answer["ResponseMetadata"]["HTTPHeaders"]
    region = headers.get("x-amz-bucket-region") or client.meta.region_name
    credentials.config["region"] = region
    server = client.meta.endpoint_url
    options: dict[str, Any] = {} if ".amazonaws.com" in server else {"endpoint": server}
    return lambda http_client: S3Store(
        name,
        region=region,
        credential_provider=credentials,
        client_options=http_client | {"allow_http": server.startswith("http://")},
        retry_config=NO_RETRIES,
        **options,
    )
