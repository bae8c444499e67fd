"""Serving beyond loopback, inside a network namespace of its own: no other machine can reach it."""

import subprocess
import sys

from serving import PATIENCE

INSIDE = """
import http.client, pathlib, subprocess, sys
from serving import KEY, serving

subprocess.run("ip link set lo up && ip address add 192.0.2.1/32 dev lo", shell=True, check=True)
dunlin, model, home = map(pathlib.Path, sys.argv[1:])

def status(server, **headers):
    connection = http.client.HTTPConnection("192.0.2.1", server.port)
    try:
        connection.request("GET", "/v1/models", headers={"x-api-key": KEY} | headers)
    except ConnectionRefusedError:
        return None
    return connection.getresponse().status

with serving(dunlin, model, home) as server:
    assert status(server) is None
for address in ["0.0.0.0", "192.0.2.1"]:
    with serving(dunlin, model, home, "--host", address, "--allowed-host", "box.example") as server:
        server.wait_for_log("unencrypted")
        assert status(server) == status(server, Host="box.example") == 200
        assert status(server, **{"x-api-key": "wrong"}) == 401
        assert status(server, Host="other.example") == status(server, Origin="http://192.0.2.2") == 403
"""


def test_the_network_is_served_on_request_and_still_guarded(dunlin, repository, fixtures_dir, tmp_path):
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", INSIDE]
    arguments = [dunlin, fixtures_dir / "llama", tmp_path]
    subprocess.run([*command, *arguments], cwd=repository / "tests/support", check=True, timeout=PATIENCE)
