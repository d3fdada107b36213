# `make lint` pins the tools' versions, so a commit is held to exactly what .ci/run checks.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and clang-format
        entry: make lint
        language: system
        pass_filenames: false
        files: \.(py|toml|cpp|h|cu|cuh)$
