# The name gives every target the import prefix `naive_student`.
workspace(name = "naive_student")

# Bazel would download these two, although nothing here uses them.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

local_repository(
    name = "rules_java",
    path = "tools/bazel/rules_java",
)
