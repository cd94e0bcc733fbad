"""`st.login` in Chromium, against a provider written from OpenID Connect Core 1.0, section 3.1."""

import json
import shutil
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from joserfc import jwk, jwt
from playwright.sync_api import expect

from benchmarks.browser import chromium
from tests.dashboard.browser import click, served
from tests.helpers import ROOT, free_port, serving, write

SECRETS = """
[auth]
redirect_uri = "http://127.0.0.1:{port}/oauth2callback"
cookie_secret = "{port:040}"
[auth.work]
client_id = "sketchray"
client_secret = "secret"
server_metadata_url = "{issuer}/.well-known/openid-configuration"
"""


class Provider:
    """It takes every visitor for the person in `claims`."""

    def __init__(self):
        self.key, self.claims = jwk.RSAKey.generate_key(2048, auto_kid=True), {}

    def __call__(self, request):
        issuer, url = f"http://{request.headers['Host']}", urlsplit(request.path)
        if url.path == "/authorize":
            self.asked = dict(parse_qsl(url.query))
            back = urlencode({"code": "code", "state": self.asked["state"]})
            return 302, "", {"Location": f"{self.asked['redirect_uri']}?{back}"}
        if url.path == "/token":
            now = int(time.time())
            claims = self.claims | {"iss": issuer, "sub": "1", "iat": now, "exp": now + 600}
            claims |= {"aud": self.asked["client_id"], "nonce": self.asked["nonce"]}
            token = jwt.encode({"alg": "RS256", "kid": self.key.kid}, claims, self.key)
            reply = {"access_token": "token", "token_type": "Bearer", "id_token": token}
        elif url.path == "/keys":
            reply = {"keys": [self.key.as_dict(private=False)]}
        else:
            reply = {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/authorize",
                "token_endpoint": f"{issuer}/token",
                "jwks_uri": f"{issuer}/keys",
                "id_token_signing_alg_values_supported": ["RS256"],
            }
        return 200, json.dumps(reply), {"Content-Type": "application/json"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_named_provider_admits_only_the_listed_whose_address_is_verified(tmp_path):
    port, provider = free_port(), Provider()
    env = {"SKETCHRAY_DASHBOARD_USERS": "ann@example.org", "PYTHONPATH": str(ROOT)}
    visitors = [
        ("bob", True, "isn't listed"),
        ("ann", False, "not verified"),
        ("ann", True, "Check and launch"),
    ]
    with serving(provider) as issuer:
        write(tmp_path / ".streamlit/secrets.toml", SECRETS.format(port=port, issuer=issuer))
        with served(port=port, cwd=tmp_path, env=env) as (url, _), chromium() as first:
            for name, is_verified, answer in visitors:
                provider.claims = {"email": f"{name}@example.org", "email_verified": is_verified}
                page = first.context.browser.new_page()
                page.goto(url)
                click(page, "Sign in")
                expect(page.get_by_text(answer)).to_be_visible(timeout=30_000)
                is_admitted = name == "ann" and is_verified
                assert page.request.get(f"{url}/media/a.zip").status == (
                    404 if is_admitted else 403
                )
