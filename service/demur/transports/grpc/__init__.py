"""The gRPC edge. It needs the extra `grpc`."""
