"""The shipped set-up for single sign-on, in a real nginx, with a stand-in for oauth2-proxy."""

import shutil
import subprocess
import threading
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from support import keys, labelled
from support.browser import browser_page
from support.postgres import free_port, listens
from support.server import TLS, Server, until

SHIPPED = Path(__file__).parents[2] / "deploy/nginx/sign-on.conf"
NGINX = """
daemon off; master_process off; pid pid; events {{}}
http {{
    access_log off;
    {folders}
    server {{ listen 127.0.0.1:{front}; {shipped} }}
}}
"""
ATTRIBUTES = "; Path=/; Expires=Fri, 01 Jan 2100 00:00:00 GMT; HttpOnly; Secure; SameSite=Lax"


def session(parts):
    """oauth2-proxy splits a session that is past a cookie's 4 kB into numbered cookies."""
    if parts == 1:
        return ["_oauth2_proxy=c2hvcnQ=|1|c2ln="]
    return [f"_oauth2_proxy_{part}={str(part) * 3900}=|1" for part in range(parts)]


class SignOn(BaseHTTPRequestHandler):
    """The cookie `user` has signed on, and `renew` asks for a new session of so many parts."""

    def do_GET(self):
        cookies = SimpleCookie(self.headers.get("cookie", ""))
        if self.path != "/oauth2/auth":
            self.send_response(200)
        elif "user" in cookies:
            self.send_response(202)
            self.send_header("X-Auth-Request-Email", cookies["user"].value)
        else:
            self.send_response(401)
        if "renew" in cookies:
            for cookie in session(int(cookies["renew"].value)):
                self.send_header("Set-Cookie", cookie + ATTRIBUTES)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sign_on_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), SignOn) as sign_on:
        threading.Thread(target=sign_on.serve_forever, args=[0.02], daemon=True).start()
        yield sign_on.server_port
        sign_on.shutdown()


@pytest.fixture(scope="module")
def server(sign_on_port, tmp_path_factory):
    """Its `front` is the address at which nginx serves it."""
    nginx = (
        shutil.which("nginx")
        or shutil.which("nginx", path="/usr/sbin")
        or pytest.skip("needs nginx")
    )
    folder = tmp_path_factory.mktemp("sign-on")
    file = folder / "keys.json"
    front = free_port()
    key = keys.add(file, "sign-on", "review", "read", more=["--user-header", "X-Forwarded-User"])
    serve = ("serve", labelled.ungated(folder / "held"), "--journal", f"sqlite:///{folder}/j.db")
    with Server(*serve, "--keys", file, env={"DEMUR_API_KEY": "all"}) as server:
        server.http.headers.update(keys.bearer("all"))
        shipped = SHIPPED.read_text().replace("THE_PROXY_KEY", key)
        shipped = shipped.replace(":8000", f":{server.port}").replace(":4180", f":{sign_on_port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
        settings = NGINX.format(front=front, shipped=shipped, folders=folders)
        (folder / "nginx.conf").write_text(settings)
        server.front = f"http://127.0.0.1:{front}"
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                until(lambda: listens(front))
                yield server
            finally:
                proxy.terminate()


def get(server, path, *cookies):
    """With a key and a name of the caller's own, which must count for nothing."""
    headers = {"x-forwarded-user": "chief", "cookie": "; ".join(cookies), **keys.bearer("all")}
    return httpx.get(server.front + path, headers=headers, trust_env=False, verify=TLS)


def test_a_stranger_is_sent_to_sign_on_and_then_back(server):
    for path in ("/demur/", "/demur/v1/reviews?status=all"):
        reply = get(server, path)
        assert (reply.status_code, reply.headers["location"]) == (302, f"/oauth2/sign_in?rd={path}")
    me = get(server, "/demur/v1/me", "user=ward-3")
    assert me.json() == {"who": "ward-3", "via": "proxy", "roles": ["review", "read"]}
    assert "set-cookie" not in me.headers


@pytest.mark.parametrize("parts", [1, 2, 4])
def test_a_large_session_gets_in_and_its_renewal_reaches_the_browser_whole(server, parts):
    renewed = [cookie + ATTRIBUTES for cookie in session(parts)]
    paths = {"/oauth2/callback": 200, "/demur/v1/reviews?status=all": 200, "/demur/nowhere": 404}
    for path, status in paths.items():
        reply = get(server, path, "user=ward-3", f"renew={parts}", *session(parts))
        assert (reply.status_code, reply.headers.get_list("set-cookie")) == (status, renewed)


def test_a_renewal_in_fewer_or_more_parts_ends_those_left_over(server):
    for before, after, ended in [(1, 2, ""), (3, 2, "_2")]:
        reply = get(server, "/demur/v1/me", "user=ward-3", f"renew={after}", *session(before))
        cookies = reply.headers.get_list("set-cookie")
        (ending,) = set(cookies) - {cookie + ATTRIBUTES for cookie in session(after)}
        assert ending.startswith(f"_oauth2_proxy{ended}=;") and ending.endswith("Max-Age=0")


def test_a_verdict_through_the_proxy_carries_the_name_that_signed_on(server):
    server.predict("held", [[1, 0, 0]], id="a")
    url = f"{server.front}/demur/"
    with browser_page() as page:
        page.context.add_cookies([{"name": "user", "value": "ward-3", "url": url}])
        page.goto(url)
        page.get_by_role("button", name="Reject").click()
        page.context.clear_cookies()
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#outcome")).to_contain_text("sign on again", timeout=30_000)
        page.context.add_cookies([{"name": "user", "value": "ward-3", "url": url}])
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_text("reject recorded")).to_be_visible(timeout=30_000)
    (event,) = server.http.get("/v1/audit?action=verdict").json()["events"]
    assert (event["who"], event["via"], event["reviewer"]) == ("ward-3", "proxy", "ward-3")
