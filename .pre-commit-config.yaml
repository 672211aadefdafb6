# The hook runs the linters from .venv, so it has the same versions and settings as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        files: '(\.py|pyproject\.toml)$'
        pass_filenames: false
