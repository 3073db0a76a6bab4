# The hooks run the tools in .venv, at the versions of constraints.txt. `make hooks` installs both.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports --no-logo --no-cache
        language: system
        files: ^((service|exporter)/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^((service|exporter)/.*\.py|pyproject\.toml)$
        pass_filenames: false
