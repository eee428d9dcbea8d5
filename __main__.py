"""Makes `python -m naive_student` the same as the `naive-student` command."""

from naive_student.experiments.cli import main

if __name__ == "__main__":
    main.run()
