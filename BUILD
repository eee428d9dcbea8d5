package(default_visibility = ["//visibility:public"])

licenses(["notice"])

py_library(
    name = "base_lib",
    srcs = ["__init__.py"] + glob(["base/*.py"]),
    data = ["__init__.pyi"],
)

py_library(
    name = "input_fns_lib",
    srcs = glob(["input_fns/**/*.py"]),
    deps = [":base_lib"],
)

py_library(
    name = "hooks_lib",
    srcs = glob(["hooks/*.py"]),
    deps = [":base_lib"],
)

py_library(
    name = "estimators_lib",
    srcs = glob(["estimators/**/*.py"]),
    deps = [
        ":hooks_lib",
        ":input_fns_lib",
    ],
)

py_library(
    name = "experiments_lib",
    srcs = glob(["experiments/**/*.py"]),
    data = glob([
        "experiments/*/*.css",
        "experiments/*/*.html",
        "experiments/*/*.js",
        "experiments/configs/*/*.gin",
    ]),
    deps = [":estimators_lib"],
)

py_binary(
    name = "naive-student",
    srcs = ["__main__.py"],
    main = "__main__.py",
    deps = [":experiments_lib"],
)

# These files hold only slow tests. `//...` leaves them out, and they run when they are named.
ONLY_SLOW_TESTS = [
    "tests/end_to_end/test_example_runs.py",
    "tests/end_to_end/test_idle_setting_runs.py",
    "tests/end_to_end/test_manual_runs.py",
    "tests/end_to_end/test_pretrained_runs.py",
    "tests/end_to_end/test_sweep_runs.py",
    "tests/end_to_end/test_thin_class_runs.py",
    "tests/end_to_end/test_threshold_runs.py",
    "tests/estimators/custom/test_teacher.py",
]

[
    py_test(
        name = path.rpartition("/")[2][:-len(".py")],
        size = "medium",
        timeout = "eternal" if path in ONLY_SLOW_TESTS else "long",
        srcs = [path] + glob(
            [
                "__main__.py",
                "tests/**/*.py",
                "tools/*.py",
            ],
            exclude = ["tests/**/test_*.py"],
        ),
        args = [path] + (["-m=slow"] if path in ONLY_SLOW_TESTS else []),
        data = [
            ".ci/run",
            "BUILD",
            "CHANGELOG.md",
            "CONTRIBUTING.md",
            "README.md",
            "pyproject.toml",
        ] + glob([
            "docs/*",
            "examples/*",
        ]),
        main = "tests/bazel_main.py",
        tags = ["manual"] if path in ONLY_SLOW_TESTS else [],
        deps = [":experiments_lib"],
    )
    for path in glob(
        ["tests/**/test_*.py"],
        # These need a checkout, the network or root.
        exclude = [
            "tests/end_to_end/test_host_runs.py",
            "tests/end_to_end/test_install_runs.py",
            "tests/end_to_end/test_release_runs.py",
        ],
    )
]
