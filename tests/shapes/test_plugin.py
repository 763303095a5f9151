CODE = """
def right(x: Float[Tensor, "a"]) -> Float[Tensor, "a"]: return x
def wrong(x: Float[Tensor, "a"]) -> Float[Tensor, "a"]: return x[None]
def opaque(x: Float[Tensor, "a"], y: Tensor) -> Float[Tensor, "a"]: return x
def plain(x): return einops.rearrange(x, "a")
"""


def test_one_test_for_each_function(project, pytester):
    project.code(CODE)
    project.code(f"import absent_module\n{CODE.splitlines()[1]}", "unimportable.py")
    project.write("test_other.py", "def test(): ...")

    def run(*options):
        arguments = (f"--torch-shapes={project.root}", f"--rootdir={project.root}", *options)
        return pytester.runpytest_inprocess("-v", "-rs", "-p", "no:cacheprovider", *arguments)

    result = run()
    result.assert_outcomes(passed=1, failed=3, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "*model.py::torch-shapes::right PASSED*",
            "*model.py::torch-shapes::<module> FAILED*",
            "model.py:8:37: error?rank-mismatch?",
            "*absent_module*",
            "*no value can be made for y*",
        ]
    )
    run("-k", "wrong").assert_outcomes(failed=1, deselected=4)
    project.configure("strict = true")
    run("-k", "opaque").assert_outcomes(failed=1, deselected=4)
    project.configure("strict = 1")
    run().stderr.fnmatch_lines(["*--torch-shapes: strict in *"])
