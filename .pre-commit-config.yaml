# The hooks run the ruff and mypy that `make setup` pins in .venv/, so they agree with `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
        require_serial: true
      # mypy needs the checkout's folder to have the package's name, so it goes through a link.
      - id: mypy
        name: mypy
        entry: >-
          bash -c 'root=$PWD && link=$(mktemp -d) && trap "rm -r \"\$link\"" EXIT &&
          ln -s "$root" "$link/naive_student" && cd "$link" &&
          "$root/.venv/bin/mypy" --cache-dir "$root/.mypy_cache"
          --config-file naive_student/pyproject.toml -p naive_student'
        language: system
        types: [python]
        pass_filenames: false
