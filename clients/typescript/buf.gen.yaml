version: v2
clean: true
inputs:
  - directory: ../..
plugins:
  - local: node_modules/.bin/protoc-gen-es
    out: gen
    opt:
      - target=ts
      - import_extension=js
