"""TLS, as a server and as a client."""

import json
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from harness import Server, expect_startup_failure, run, serve, start_all, wait_until
from harness.process import DEADLINE
from harness.split import instance
from router_support import COMPLETIONS, reference, uncached_request, wait_for_idle


class Identity:
    """A self-signed certificate for 127.0.0.1."""

    def __init__(self, folder, name):
        self.certificate, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        self.flags = ["--ssl-certfile", self.certificate, "--ssl-keyfile", self.key]
        request = f"req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        files = ["-out", self.certificate, "-keyout", self.key]
        subprocess.run([Path(sys.executable).with_name("openssl"), *request.split(), *files], check=True)

    def trusted(self):
        return ssl.create_default_context(cafile=self.certificate)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("tls"), "ours")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("tls"), "other")


def over_tls(server, context):
    server.url = server.url.replace("http:", "https:")
    limits = httpx.Limits(max_keepalive_connections=0)
    server.client = httpx.Client(base_url=server.url, verify=context, timeout=DEADLINE, limits=limits, trust_env=False)
    return server


def answers(url, context):
    try:
        return httpx.get(f"{url}/load", verify=context, timeout=DEADLINE, trust_env=False).status_code == 200
    except (httpx.TransportError, ssl.SSLError):
        return False


@pytest.fixture(scope="module")
def split(tiny_model, ours):
    prefill, decode = (over_tls(instance(tiny_model, "kv_both", *ours.flags), ours.trusted()) for _ in range(2))
    addresses = ["--prefill", prefill.url, "--decode", decode.url]
    router = Server("router", *addresses, *ours.flags, env={"SSL_CERT_FILE": ours.certificate})
    with start_all(prefill, decode), over_tls(router, ours.trusted()):
        wait_until(lambda: router.metric("estafet_router_instance_up") == 2)
        yield router, prefill, decode


def test_a_split_is_served_over_tls_at_every_hop(split):
    router, prefill, decode = split
    body = uncached_request()
    expected = reference(decode, body)
    assert router.post_ok(COMPLETIONS, {**body, "unknown": "x" * (1 << 20)})["choices"] == expected
    assert "".join(event["choices"][0]["text"] for event in router.events(COMPLETIONS, body)) == expected[0]["text"]
    assert router.metric("estafet_router_split_legs_total") >= 1
    assert f"ready on {router.url}" in router.log
    with router.stream(COMPLETIONS, uncached_request(max_tokens=300, n=8, temperature=1)) as events:
        next(events)
    wait_for_idle(prefill, decode)


def test_clients_that_speak_no_tls_do_not_disturb_it(split, ours):
    router, _, _ = split
    with socket.create_connection((router.host, router.port)) as stalled:
        stalled.sendall(b"\x16\x03\x01\x40\x00\x01")
        assert not answers(router.url.replace("https:", "http:"), ours.trusted())
        assert answers(router.url, ours.trusted())


def test_our_clients_check_the_certificate_and_its_name(split, ours, other):
    router, _, decode = split
    load = ["--num-prompts", 2, "--input-len", 8, "--output-len", 2, "--vocab-size", 200, "--json", "-"]
    trusting = {"SSL_CERT_FILE": ours.certificate}
    assert json.loads(run("bench", "serve", router.url, *load, env=trusting).stdout)
    assert run("chat", router.url, "-q", "Hi", "--max-tokens", 2, env=trusting).returncode == 0
    assert "hostname mismatch" in run("chat", f"https://localhost:{router.port}", "-q", "Hi", env=trusting).stderr
    flags = ["--decode", decode.url, "--health-interval", 0.01]
    with Server("router", *flags, ready="listening", env={"SSL_CERT_FILE": other.certificate}) as wary:
        wary.wait_for_log("has not come up: .*certificate verify failed")


def test_downloads_check_the_certificate(split, ours, other, tmp_path):
    """The router stands in for a hub that has no models."""
    env = {"HF_ENDPOINT": split[0].url, "HF_HOME": tmp_path, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
    for trusted, cause in ((ours, "HTTP 404"), (other, "SSL_CERT_FILE names the CA bundle")):
        expect_startup_failure(serve("team/tiny", env=env | {"SSL_CERT_FILE": trusted.certificate}), cause)


def test_client_certificates_can_be_required(ours, other):
    flags = [*ours.flags, "--ssl-ca-certs", other.certificate, "--ssl-cert-reqs", 2]
    known, unknown = ours.trusted(), ours.trusted()
    known.load_cert_chain(other.certificate, other.key)
    unknown.load_cert_chain(ours.certificate, ours.key)
    with over_tls(Server("router", *flags, ready="listening"), known) as router:
        assert [answers(router.url, context) for context in (ours.trusted(), unknown, known)] == [False, False, True]


def test_a_new_certificate_is_taken_up_once_its_key_is_there(tmp_path, other):
    first = Identity(tmp_path, "first")
    old = first.trusted()
    with over_tls(Server("router", *first.flags, "--enable-ssl-refresh", ready="listening"), old) as router:
        shutil.copy2(other.certificate, first.certificate)
        assert answers(router.url, old)
        shutil.copy2(other.key, first.key)
        assert answers(router.url, other.trusted())


def test_bad_settings_stop_start_up(tiny_model, ours, other):
    for flags, text in [
        (["--ssl-certfile", "absent.pem"], "'absent.pem' as a PEM certificate: No such file"),
        (["--ssl-certfile", ours.certificate, "--ssl-keyfile", other.key], str(other.key)),
        ([*ours.flags, "--ssl-cert-reqs", 2], "--ssl-ca-certs"),
        ([*ours.flags, "--ssl-ciphers", "rot13"], "rot13"),
    ]:
        expect_startup_failure(serve(tiny_model, *flags), text)
