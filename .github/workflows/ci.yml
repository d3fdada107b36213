name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.stage }}, torch ${{ matrix.torch }}
    runs-on: ubuntu-24.04
    # For nvcc: the CUDA kernels are compiled, and run on the host. No GPU is needed.
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11.0", "2.13.0", "2.16.0"] # the oldest, the Makefile's default and the newest
        stage: [test, test-slow, test-portable, sanitize]
        include:
          - { torch: "2.13.0", stage: lint } # mypy's findings depend on torch's annotations
    env:
      TORCH_VERSION: ${{ matrix.torch }}
      TORCH_CUDA_ARCH_LIST: "9.0"
      PIP_NO_CACHE_DIR: "1"
    steps:
      - name: Install Python and git
        run: apt-get update && apt-get install --yes git python3-dev python3-venv
      - uses: actions/checkout@v5
      - run: .ci/run ${{ matrix.stage }}
