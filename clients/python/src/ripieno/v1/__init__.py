"""Messages and gRPC stubs generated from proto/ripieno/v1 by `make generate`."""
