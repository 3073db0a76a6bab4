import subprocess
import sys
from importlib import resources

from support import clients

FOLDER = resources.files("demur.transports.grpc")


def test_the_compiled_messages_are_those_of_the_proto_file_and_of_the_protocol(tmp_path):
    compile = ["-m", "grpc_tools.protoc", f"-I{FOLDER}", f"-o{tmp_path}/made", "inference.proto"]
    subprocess.run([sys.executable, *compile], check=True)
    shipped = (FOLDER / "inference.binpb").read_bytes()
    assert shipped == (tmp_path / "made").read_bytes(), "Run `make protos`."
    checked, unknown = clients.ask("unpublished", shipped.hex())
    assert checked > 70 and not unknown
