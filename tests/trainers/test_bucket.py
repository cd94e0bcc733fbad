"""What is particular to buckets: Google's credentials, and slow links."""

import json
import time
from urllib.parse import parse_qs

import pytest

from tests.helpers import serving, write
from trainers.storage import bucket


def test_federated_credentials_sign_requests(tmp_path, monkeypatch):
    signed_with = []

    def google(request):
        """Answers as Google's token exchange, and as the bucket."""
        if request.path == "/token":
            assert parse_qs(request.body.decode())["subject_token"] == ["from-my-provider"]
            return 200, json.dumps({"access_token": "federated", "expires_in": 3600})
        if request.command == "PUT":
            signed_with.append(request.headers["Authorization"])
            return 200, "", {"ETag": "1"}
        return 404, "{}"

    with serving(google) as url:
        credentials = {
            "type": "external_account",
            "audience": "my-pool",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{url}/token",
            "credential_source": {"file": str(write(tmp_path / "token", "from-my-provider"))},
        }
        file = write(tmp_path / "credentials.json", json.dumps(credentials))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "doodles")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        bucket.Bucket("gs://doodles").write("gs://doodles/file", b"data")
    assert signed_with == ["Bearer federated"]


def test_a_large_upload_may_take_longer_than_a_silence(tmp_path, monkeypatch):
    received = []

    def slow_link(request):
        time.sleep(0.6)
        received.append(len(request.body))
        return 200, "", {"ETag": "1"}

    monkeypatch.setitem(bucket.CLIENT, "read_timeout", "200ms")
    with serving(slow_link) as url:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        store = bucket.Bucket("gs://doodles")
        store.upload("gs://doodles/shard", write(tmp_path / "shard", bytes(1 << 20)))
        store.write("gs://doodles/checkpoint", bytes(2 << 20))
        assert received == [1 << 20, 2 << 20]
        with pytest.raises(OSError):
            store.write("gs://doodles/summary.json", b"{}")
