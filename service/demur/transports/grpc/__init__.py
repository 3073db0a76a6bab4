"""The gRPC transport. It needs the extra `grpc`."""
