name: Release

# A tag such as v1.2.3 drafts a release with every wheel. A run started by hand only builds them.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: torch ${{ matrix.torch }}, ${{ matrix.build }}, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    # PyTorch builds its own wheels in these images, so ours need no newer glibc than torch does.
    container: pytorch/manylinux2_28-builder:${{ matrix.build }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"] # each one's last patch
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
        build: [cpu, cuda13.0]
        exclude:
          - { torch: "2.15.0", python: "3.10" }
          - { torch: "2.16.0", python: "3.10" }
    env:
      PIP_NO_CACHE_DIR: "1"
      # PyPI's torch is built for CUDA 13.0 or a later 13.x, so one toolkit serves every version.
      CPU_INDEX: ${{ matrix.build == 'cpu' && 'https://download.pytorch.org/whl/cpu' || '' }}
      TORCH_CUDA_ARCH_LIST: "" # the default architectures, whatever the image sets
    steps:
      - uses: actions/checkout@v5
      - name: Install torch
        run: |
          python${{ matrix.python }} -m venv /tmp/user
          /tmp/user/bin/pip install ${CPU_INDEX:+--index-url "$CPU_INDEX"} torch==${{ matrix.torch }} numpy
      - run: make wheel PYTHON=/tmp/user/bin/python
      - name: Check that the CUDA kernels were built
        if: matrix.build != 'cpu'
        run: test -z "$(find dist -name '*.cpuonly-*')"
      - name: Check that the tag is the package's version
        if: github.event_name == 'push'
        run: ls dist/torch_ext-"${GITHUB_REF_NAME#v}"+*.whl
      - name: Run the demo with no compiler
        run: |
          /tmp/user/bin/pip install --no-index dist/*.whl
          env -u CXX PATH=/tmp/user/bin TORCH_EXT_CACHE=/tmp/empty python examples/demo.py
      - uses: actions/upload-artifact@v4
        with:
          name: torch${{ matrix.torch }}-${{ matrix.build }}-python${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      # PyPI takes no version with a local part, so the wheels are files of the release.
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
