version: v2
clean: true
inputs:
  - directory: ../..
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: ripieno/gen
plugins:
  - local: ../../.local/bin/protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: ../../.local/bin/protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
