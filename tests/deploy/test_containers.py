"""The commands and variables of the image, Compose and the manifests, with no container engine.

Folders of the test stand in for the volumes, and a network with only loopback for the container's.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from deploy.test_manifests import KSERVE, ROOT, output_of, pod_of
from support import labelled
from support.server import environment

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
CLOSED = {"stranger": 401, "holder": 200, "health check": 0}


def instruction(name):
    return json.loads(re.search(rf"(?m)^{name} .*?(\[.*\])$", DOCKERFILE)[1])


IMAGE_COMMAND = instruction("ENTRYPOINT") + instruction("CMD")
IMAGE_VARIABLES = dict(re.findall(r"\b(DEMUR_\w+)=(\S+)", DOCKERFILE))  # the last stage's win


@pytest.fixture
def start(tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.call([*ISOLATED, "true"]):
        pytest.skip("needs unshare and ip, for a network with nothing but loopback")
    labelled.ungated(tmp_path / "models/held")
    for volume in re.search(r"install -d -o demur -g demur (.+)", DOCKERFILE)[1].split():
        (tmp_path / volume.lstrip("/")).mkdir()

    def mounted(text):
        return re.sub(r"(?<![\w.])(?:/mnt)?/(models|journal|key)\b(?!\.)", rf"{tmp_path}/\1", text)

    def started(command, variables, probes=(), print_key=()):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = IMAGE_VARIABLES | variables
        container = {
            "command": list(map(mounted, command)),
            "env": environment({name: mounted(value) for name, value in variables.items()})
            | {"PATH": path},
            "probes": probes,
            "print_key": list(map(mounted, print_key)),
            "health_check": instruction("HEALTHCHECK"),
        }
        script = [sys.executable, "-m", "deploy.containers", json.dumps(container)]
        done = subprocess.run(
            [*ISOLATED, *script], cwd=ROOT / "tests", capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return started


def test_the_image_does_not_start_without_a_key(start):
    ended = start(IMAGE_COMMAND, {})
    assert ended["status"] == 1 and "DEMUR_API_KEY" in ended["error"]


def test_compose_makes_a_key_of_its_own_and_keeps_it(start, tmp_path):
    config = json.loads(output_of("docker-compose", "config", "--format", "json"))
    service = config["services"]["demur"]
    assert {"/key", "/journal"} <= {volume["target"] for volume in service["volumes"]}
    entrypoint = [word.replace("$$", "$") for word in service["entrypoint"]]
    variables = {name: value for name, value in service["environment"].items() if value}
    print_key = re.search(r'docker compose exec demur (.+)"', " ".join(entrypoint))[1].split()
    ran = start(entrypoint + service["command"], variables, ["/metrics"], print_key)
    assert (ran["url"], ran["seen"]) == ("http://0.0.0.0:8000", CLOSED | {"/metrics": 200})
    assert len(ran["key"]) > 40 and ran["key"] not in ran["log"]

    file = tmp_path / "key/api.key"
    assert file.stat().st_mode & 0o077 == 0
    # With `printenv` in place of the server, which would take seconds to start again.
    echoing = [word.replace('exec demur "$@"', "printenv DEMUR_API_KEY") for word in entrypoint]
    assert start(echoing, {})["output"].strip() == ran["key"]
    assert start(echoing, {"DEMUR_API_KEY": "mine"})["output"].strip() == "mine"


def test_the_pods_need_their_secret_and_pass_their_probes_without_its_key(start):
    (deployed,) = pod_of("base")["spec"]["containers"]
    (inferring,) = yaml.safe_load(KSERVE.read_text())["spec"]["predictor"]["containers"]
    variables = {}
    probes = ["/metrics"]
    for container in (deployed, inferring):  # one server stands for both, to save a start
        for entry in container["env"]:
            if "value" in entry:
                variables[entry["name"]] = entry["value"]
            elif not entry["valueFrom"]["secretKeyRef"].get("optional"):
                variables[entry["name"]] = secrets.token_hex()
        probes += [probe["httpGet"]["path"] for key, probe in container.items() if "Probe" in key]
    ran = start(IMAGE_COMMAND, variables, probes)
    assert ran["seen"] == CLOSED | dict.fromkeys(probes, 200)
    assert "gRPC listens on 0.0.0.0:8001" in ran["log"]
