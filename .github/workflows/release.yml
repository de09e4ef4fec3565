# A tag such as v0.1.0 publishes binaries, wheels, and an image named after the repository.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  tests:
    uses: ./.github/workflows/ci.yml

  binaries:
    strategy:
      matrix:
        include:
          # A binary needs a glibc as new as its builder's, so Linux builds use an old Debian.
          - runner: ubuntu-26.04
            target: x86_64-unknown-linux-gnu
            container: rust:1.95-bullseye
          - runner: ubuntu-26.04-arm
            target: aarch64-unknown-linux-gnu
            container: rust:1.95-bullseye
          - runner: macos-26
            target: aarch64-apple-darwin
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      ARCHIVE: streamtap-${{ github.ref_name }}-${{ matrix.target }}
      CARGO_PROFILE_RELEASE_STRIP: "true"
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release
      - name: Check that the tag is the binary's version
        run: test "$(target/release/streamtap --version)" = "streamtap ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir "$ARCHIVE"
          cp -R target/release/streamtap README.md LICENSE config deploy docs "$ARCHIVE"
          tar -czf "$ARCHIVE.tar.gz" "$ARCHIVE"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: ${{ env.ARCHIVE }}.tar.gz

  wheels:
    strategy:
      matrix:
        include:
          # Zig links against glibc 2.17, whatever the runner has.
          - { runner: ubuntu-26.04, options: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-26.04-arm, options: --zig --compatibility manylinux2014 }
          - { runner: macos-26, options: "" }
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build and try
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          export PATH="$RUNNER_TEMP/venv/bin:$PATH"
          pip install --requirement tests/real_parts/requirements/wheel.txt
          maturin build --release --out dist ${{ matrix.options }}
          pip install --no-index dist/*.whl
          streamtap demo --duration 3s
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  images:
    needs: [tests, binaries, wheels]
    strategy:
      matrix:
        include:
          - { runner: ubuntu-26.04, arch: amd64 }
          - { runner: ubuntu-26.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v7
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
      - name: Build and push
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          docker build --file deploy/Dockerfile --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$image" demo --duration 3s
          docker push "$image"

  publish:
    needs: images
    runs-on: ubuntu-26.04
    permissions:
      contents: write
      packages: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
      - name: Join the architectures under one tag
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Create the release
        run: |
          sha256sum -- *.tar.gz *.whl > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --generate-notes ./*.tar.gz ./*.whl SHA256SUMS
