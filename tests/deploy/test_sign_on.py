"""The shipped set-up for single sign-on, in a real nginx. A cookie stands in for the sign-on."""

import shutil
import subprocess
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
    server {{
        listen 127.0.0.1:{sign_on};
        location /oauth2/sign_in {{ return 200 "Sign on."; }}
        location /oauth2/auth {{
            if ($cookie_user = "") {{ return 401; }}
            add_header X-Auth-Request-Email $cookie_user always;
            return 202;
        }}
    }}
}}
"""


def test_a_verdict_through_the_proxy_carries_the_name_that_signed_on(tmp_path):
    nginx = (
        shutil.which("nginx")
        or shutil.which("nginx", path="/usr/sbin")
        or pytest.skip("needs nginx")
    )
    file, front, sign_on = tmp_path / "keys.json", free_port(), free_port()
    key = keys.add(file, "sign-on", "review", "read", more=["--user-header", "X-Forwarded-User"])
    serve = (
        "serve",
        labelled.ungated(tmp_path / "held"),
        "--journal",
        f"sqlite:///{tmp_path}/j.db",
    )
    with Server(*serve, "--keys", file, env={"DEMUR_API_KEY": "all"}) as server:
        server.http.headers.update(keys.bearer("all"))
        server.predict("held", [[1, 0, 0]], id="a")
        shipped = SHIPPED.read_text().replace("THE_PROXY_KEY", key)
        shipped = shipped.replace(":8000", f":{server.port}").replace(":4180", f":{sign_on}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = " ".join(f"{it}_temp_path {it};" for it in kinds)
        settings = NGINX.format(front=front, sign_on=sign_on, shipped=shipped, folders=folders)
        (tmp_path / "nginx.conf").write_text(settings)
        url = f"http://127.0.0.1:{front}/demur/"
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                until(lambda: listens(front))
                forged = {"x-forwarded-user": "chief", **keys.bearer("all")}
                with httpx.Client(headers=forged, trust_env=False, verify=TLS) as http:
                    assert http.get(f"{url}v1/me").status_code == 403
                    me = http.get(f"{url}v1/me", headers={"cookie": "user=ward-3"}).json()
                assert me == {"who": "ward-3", "via": "proxy", "roles": ["review", "read"]}
                with browser_page() as page:
                    page.context.add_cookies([{"name": "user", "value": "ward-3", "url": url}])
                    page.goto(url)
                    page.get_by_role("button", name="Reject").click()
                    page.context.clear_cookies()
                    page.get_by_role("button", name="Confirm").click()
                    expect(page.locator("#outcome")).to_contain_text(
                        "sign on again", timeout=30_000
                    )
                    page.context.add_cookies([{"name": "user", "value": "ward-3", "url": url}])
                    page.get_by_role("button", name="Confirm").click()
                    expect(page.get_by_text("reject recorded")).to_be_visible(timeout=30_000)
            finally:
                proxy.terminate()
        (event,) = server.http.get("/v1/audit").json()["events"]
    assert (event["who"], event["via"], event["reviewer"]) == ("ward-3", "proxy", "ward-3")
