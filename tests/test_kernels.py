import ast
import shutil
import subprocess
import sys

import raycal.kernels

HEAD = "from package.kernels import kernel\n"
CALLER = HEAD + "from package.callee import inner\n@kernel\ndef outer():\n    return inner()\n"


def test_a_kernel_is_kept_until_what_it_calls_in_another_file_changes(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    shutil.copy(raycal.kernels.__file__, package)
    (package / "caller.py").write_text(CALLER)

    def answer_and_hits(value):
        (package / "callee.py").write_text(f"{HEAD}@kernel\ndef inner():\n    return {value}\n")
        code = "from package.caller import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).split()

    assert [answer_and_hits(value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_no_fastmath_kernel_takes_a_power():
    """Numba compiles `**` once, with the flags of its first user. A fit would depend on what ran before."""
    trees = [ast.parse(path.read_bytes()) for path in raycal.kernels.PACKAGE.rglob("*.py")]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    fast = [own for own in functions if any("fastmath" in ast.unparse(mark) for mark in own.decorator_list)]
    assert len(fast) >= 4
    assert not [own.name for own in fast if any(isinstance(node, ast.Pow) for node in ast.walk(own))]
