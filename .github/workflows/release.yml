# A tag such as v0.2.0 builds the wheels, archives and images, and attaches them to a draft release.
# Started by hand, it only builds them. It uploads nothing to a package index or an image registry.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUST_VERSION: "1.95.0"

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - name: Keep line ends as they are committed
        run: git config --global core.autocrlf false

      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install Rust
        run: |
          rustup toolchain install "$RUST_VERSION" --profile minimal --no-self-update
          rustup default "$RUST_VERSION"

      - name: Build against glibc 2.28
        if: runner.os == 'Linux'
        run: |
          docker run --rm --volume "$PWD:/src" --workdir /src --volume "$(rustc --print sysroot):/opt/rust:ro" \
            almalinux:8 sh -ec 'dnf install --assumeyes gcc; PATH="/opt/rust/bin:$PATH" cargo build --locked --release'

      - name: Build for macOS
        if: runner.os == 'macOS'
        run: cargo build --locked --release
        env:
          MACOSX_DEPLOYMENT_TARGET: "11.0"

      - name: Build for Windows, with the C runtime inside
        if: runner.os == 'Windows'
        run: cargo build --locked --release
        env:
          RUSTFLAGS: -C target-feature=+crt-static

      - name: Pack
        run: |
          python -m pip install --requirement scripts/wheels/requirements.txt
          python -m scripts.wheels --archive "$PROGRAM"
        env:
          PROGRAM: target/release/ripieno${{ runner.os == 'Windows' && '.exe' || '' }}

      - name: Install the wheels, and run a plan outside the checkout
        run: |
          python -m pip install dist/*.whl pytest
          cp tests/install/installed.py "$RUNNER_TEMP/test_installed.py"
          cd "$RUNNER_TEMP"
          python -m pytest test_installed.py

      - name: Compare the tag with the version
        if: github.event_name == 'push'
        run: test "$(ripieno --version)" = "ripieno ${GITHUB_REF_NAME#v}"

      - name: Keep one copy of the SDK's wheel, which suits every system
        if: matrix.runner != 'ubuntu-24.04'
        run: rm dist/ripieno-*.whl

      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, processor: amd64}
          - {runner: ubuntu-24.04-arm, processor: arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Build the image, and save it as a file for `docker load`
        run: |
          docker build --target server --tag ripieno .
          version=$(docker run --rm ripieno --version | cut -d ' ' -f 2)
          docker tag ripieno "ripieno:$version"
          mkdir dist
          docker save "ripieno:$version" | gzip >"dist/ripieno-$version-image-$PROCESSOR.tar.gz"
        env:
          PROCESSOR: ${{ matrix.processor }}

      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.processor }}
          path: dist/
          if-no-files-found: error

  draft:
    if: github.event_name == 'push'
    needs: [wheels, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true

      - name: Draft the release
        working-directory: dist
        run: |
          sha256sum ripieno* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" ./* --draft --verify-tag \
            --title "ripieno ${GITHUB_REF_NAME#v}" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
