# These use the tools of `pip install -e ".[dev]"`, and so the same versions as the tests.
repos:
  - repo: local
    hooks:
      - { id: lint, name: ruff, entry: ruff check --fix, language: system, types: [python] }
      - { id: format, name: ruff format, entry: ruff format, language: system, types: [python] }
      - { id: types, name: types and layers, entry: .ci/types, language: system, types: [python], pass_filenames: false }
