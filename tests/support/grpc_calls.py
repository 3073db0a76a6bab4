"""gRPC calls from plain bytes, for loads that a standard client would only slow down."""

import struct

import grpc
from google.protobuf.message_factory import GetMessageClass

from demur.transports.grpc.server import described_service

INFER = "/inference.GRPCInferenceService/ModelInfer"


def message(model, datatype, shape, raw):
    kind = GetMessageClass(described_service().methods_by_name["ModelInfer"].input_type)
    tensor = {"name": "x", "datatype": datatype, "shape": shape}
    return kind(model_name=model, inputs=[tensor], raw_input_contents=[raw]).SerializeToString()


def of_files(model, files):
    raw = b"".join(struct.pack("<I", len(file)) + file for file in files)
    return message(model, "BYTES", [len(files)], raw)


def channel(port):
    """With a connection of its own."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", [*options, ("grpc.enable_http_proxy", 0)])


def infer(open_channel, sent):
    """The name of the call's status."""
    try:
        open_channel.unary_unary(INFER)(sent, timeout=120)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def raw_outputs(open_channel, sent):
    kind = GetMessageClass(described_service().methods_by_name["ModelInfer"].output_type)
    return kind.FromString(open_channel.unary_unary(INFER)(sent, timeout=120)).raw_output_contents
