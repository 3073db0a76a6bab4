"""Starts the servers that the deployment files describe, and prints what callers get from them.

test_containers.py runs this in a network namespace of its own, since they listen on every address.
"""

import json
import socket
import subprocess
import sys

from support.server import Server


def observe(container):
    command, env = container["command"], container["env"]
    if not container["probes"]:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        return {"status": done.returncode, "output": done.stdout, "error": done.stderr}
    with Server(command=command, env=env) as server:
        # Kubernetes and Prometheus call a container by its address, and its neighbours by name.
        server.http.base_url = f"http://127.0.0.1:{server.port}"
        server.http.headers["host"] = f"demur:{server.port}"
        seen = {path: server.http.get(path).status_code for path in container["probes"]}
        seen["stranger"] = server.http.get("/v1/models").status_code
        if container["print_key"]:
            key = subprocess.check_output(container["print_key"], text=True).strip()
        else:
            key = env["DEMUR_API_KEY"]
        holder = server.http.get("/v1/models", headers={"authorization": f"Bearer {key}"})
        seen["holder"] = holder.status_code
        seen["health check"] = subprocess.call(container["health_check"], env=env)
    return {"url": server.url, "seen": seen, "key": key, "log": server.log}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "nothing else may reach them"
    print(json.dumps(observe(json.loads(sys.argv[1]))))
