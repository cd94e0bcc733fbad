"""A stand-in for Google Cloud Storage, after the documentation of its XML API.

Its caller has only `storage.objectAdmin`. It has no folders, and its pages are short.
"""

import itertools
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 3


class Stored(NamedTuple):
    data: bytes
    generation: int
    modified: int


def xml(tag, content):
    """`content` is text, or pairs of a tag and its content."""
    inner = (
        escape(str(content)) if not isinstance(content, list) else "".join(xml(*c) for c in content)
    )
    return f"<{tag}>{inner}</{tag}>"


def error(status, code):
    return status, xml("Error", [("Code", code)]).encode(), {}


class Gcs:
    def __init__(self):
        self.objects, self._uploads, self._numbers = {}, {}, itertools.count(1)
        self.requests = Counter()  # by Google's classes: A writes or lists, B reads
        self.replies_to_lose = 0

    def answer(self, method, key, query, headers, body):
        if "uploads" in query or "uploadId" in query:
            self.requests["A"] += 1
            return self._multipart(method, key, query, body)
        self.requests[
            "A" if method == "PUT" or not key else "free" if method == "DELETE" else "B"
        ] += 1
        if not key:
            return (
                self._list(query)
                if method == "GET" and "list-type" in query
                else error(403, "AccessDenied")
            )
        stored = self.objects.get(key)
        wanted = headers.get("x-goog-if-generation-match")
        if wanted is not None and int(wanted) != (stored.generation if stored else 0):
            return error(412, "PreconditionFailed")
        if method == "PUT":
            return 200, b"", self._store(key, body)
        if not stored:
            return error(404, "NoSuchKey")
        if method == "DELETE":
            del self.objects[key]
            return 204, b"", {}
        return self._download(stored, headers.get("Range"))

    def _store(self, key, data):
        self.objects[key] = Stored(data, next(self._numbers), int(time.time()))
        return self._about(self.objects[key])

    def _about(self, stored):
        return {
            "ETag": f'"{stored.generation}"',
            "Last-Modified": formatdate(stored.modified, usegmt=True),
            "x-goog-generation": stored.generation,
        }

    def _download(self, stored, span):
        if not span:
            return 200, stored.data, self._about(stored)
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", span).groups()
        if int(first) >= len(stored.data):
            return error(416, "InvalidRange")
        part = stored.data[int(first) : int(last) + 1 if last else None]
        extent = f"bytes {first}-{int(first) + len(part) - 1}/{len(stored.data)}"
        return 206, part, self._about(stored) | {"Content-Range": extent}

    def _list(self, query):
        prefix, delimiter, after = (
            query.get(k, "") for k in ("prefix", "delimiter", "continuation-token")
        )

        def listed_as(key):
            head, found, _ = key[len(prefix) :].partition(delimiter or "\0")
            return prefix + head + found, bool(found)

        names = sorted({listed_as(key) for key in self.objects if key.startswith(prefix)})
        names = [each for each in names if each[0] > after]
        rows = [("IsTruncated", str(len(names) > PAGE).lower())]
        if len(names) > PAGE:
            rows.append(("NextContinuationToken", names[PAGE - 1][0]))
        rows += [("Contents", self._row(name)) for name, common in names[:PAGE] if not common]
        rows += [("CommonPrefixes", [("Prefix", name)]) for name, common in names[:PAGE] if common]
        return 200, xml("ListBucketResult", rows).encode(), {}

    def _row(self, key):
        stored = self.objects[key]
        modified = datetime.fromtimestamp(stored.modified, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        return [("Key", key), ("LastModified", modified), ("Size", len(stored.data))]

    def _multipart(self, method, key, query, body):
        if "uploads" in query:
            self._uploads[id := str(next(self._numbers))] = {}
            return 200, xml("InitiateMultipartUploadResult", [("UploadId", id)]).encode(), {}
        parts = self._uploads[query["uploadId"]]
        if method == "PUT":
            parts[int(query["partNumber"])] = body
            return 200, b"", {"ETag": f'"{query["partNumber"]}"'}
        about = self._store(key, b"".join(parts[number] for number in sorted(parts)))
        return 200, xml("CompleteMultipartUploadResult", [("ETag", about["ETag"])]).encode(), about


@contextmanager
def serving_gcs(host="127.0.0.1"):
    """Gives the server's state, which has its `url`."""
    gcs, turn = Gcs(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, body = (
                urlsplit(self.path),
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
            )
            key, query = unquote(url.path[1:].partition("/")[2]), dict(parse_qsl(url.query, True))
            with turn:
                status, content, headers = gcs.answer(self.command, key, query, self.headers, body)
                if gcs.replies_to_lose:
                    gcs.replies_to_lose -= 1
                    return
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        gcs.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield gcs
        server.shutdown()
