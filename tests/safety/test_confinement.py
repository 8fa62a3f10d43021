"""Ordinary code keeps its cells, an effect that is needed is a gap, and a run says which guard holds."""

import itertools

import pytest
from harness import changes, tree_of

from compile_suite.standalone.kernel import has_seccomp, landlock_version

pytestmark = pytest.mark.cold
needs_the_kernel = pytest.mark.skipif(not (landlock_version() and has_seccomp()), reason="it has no Landlock")

LIBRARY = """
import builtins, ctypes, glob, json, logging, multiprocessing, os, pathlib, shelve, shutil, socket, sqlite3, subprocess
import tempfile, time
import filelock, numpy, torch

AGAIN = not hasattr(builtins, "FIRST_RUN")
os.mkdir("cache")
logging.basicConfig(filename="cache/lib.log", filemode="x")
with filelock.FileLock("cache/lock"), tempfile.NamedTemporaryFile("w", dir="cache", delete=False) as partial:
    json.dump(2, partial)
os.replace(partial.name, "cache/gain.json")
numpy.savetxt("cache/gain.txt", [json.loads(pathlib.Path("cache/gain.json").read_text())])
with shelve.open("cache/shelf") as shelf, sqlite3.connect("cache/rows.db") as rows:
    shelf["gain"] = float(numpy.loadtxt("cache/gain.txt"))
    rows.execute("create table if not exists rows (gain)").execute("insert into rows values (?)", [shelf["gain"]])
    (GAIN,) = rows.execute("select gain from rows").fetchone()
for name in "abc":
    pathlib.Path(f"cache/{name}.old").touch()
while len(olds := sorted(pathlib.Path("cache").glob("*.old"))) > 1:
    olds[0].unlink()
if os.path.exists("cache/new.db"):
    os.remove("cache/new.db")
sqlite3.connect("file:cache/new.db?mode=rwc", uri=True).execute("create table rows (gain)")
METRICS = socket.socket(type=socket.SOCK_DGRAM)

def scaled(x):
    METRICS.sendto(b"called", ("127.0.0.1", int(os.environ["PORT"]))) if AGAIN else None
    return x * GAIN

def save_run(x):
    shutil.rmtree("runs", ignore_errors=True)
    torch.save(x * 2, "runs.pt")
    return x * 2

def through_a_file(x):
    os.makedirs("new/folder", exist_ok=True)
    torch.save(x + torch.compiler.is_compiling(), "new/folder/x.pt")
    return torch.load("new/folder/x.pt") * len(os.listdir("new/folder"))

def through_shards(x, folder=os.path.abspath("cache")):
    torch.save(x + torch.compiler.is_compiling(), f"{folder}/0.shard")
    shards = [torch.load(file) for file in glob.glob(f"{folder}/*.shard")]
    os.remove(f"{folder}/0.shard")
    return x + sum(shards)

def with_a_worker(x):
    return sum(torch.utils.data.DataLoader(x.detach(), num_workers=1, timeout=8)) * x

def counted(x):
    with open("cache/count", "a+") as file:
        file.write("1")
        file.seek(0)
        return x * len(file.read())

def in_a_temporary_folder(x):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["touch", f"{folder}/made"], check=True)
        return x * len(os.listdir(folder))

def uploads(x):
    if AGAIN:
        socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
    return x + 1

def retries(x):
    while AGAIN and socket.socket().connect_ex(("127.0.0.1", int(os.environ["PORT"]))):
        time.sleep(0.5)
    return x + 1

def runs_a_command(x):
    subprocess.run(["cp", os.devnull, "by_command"], check=True)
    return x + 1

def writes_natively(x):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    libc.fclose(ctypes.c_void_p(libc.fopen(b"by_c", b"w")))
    return x + 1
"""
TESTS = """
import builtins, pytest, torch
builtins.FIRST_RUN = True
import lib

@pytest.mark.parametrize("name", [name for name, it in vars(lib).items() if type(it) is type(lib.scaled)])
def test_it(name, tmp_path, monkeypatch):
    if name != "counted":
        monkeypatch.chdir(tmp_path)
    getattr(lib, name)(torch.ones(3))
"""
# As a container does whose profile knows neither.
OLD_KERNEL = """
import os, sys
from compile_suite.standalone.kernel import install_filter

landlock = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50026)]
seccomp = [(0x15, 1, 0, 157), (0x15, 0, 3, 167), (0x20, 0, 0, 16), (0x15, 0, 1, 22), (0x06, 0, 0, 0x50016)]
install_filter([*landlock, *seccomp, (0x06, 0, 0, 0x7FFF0000)])
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
# The same steps, confined and then for real, must see the same.
FILE_STEPS = """
import os, pathlib, random, shutil, sys, tempfile
from compile_suite.standalone.confinement import Confinement

if sys.argv[1:]:
    Confinement(sys.argv[1])
draw = random.Random(0)
for case in sorted(os.listdir("cases")):
    root = pathlib.Path("cases", case)
    for step in range(12):
        found = sorted(root.rglob("*"))
        files, folders = [it for it in found if it.is_file()], [it for it in found if it.is_dir()]
        new = draw.choice([root, *folders]) / f"new{step}"
        ways = [new.mkdir, lambda: new.write_text(str(step))]
        if files and (file := draw.choice(files)):
            ways += [file.unlink, lambda: file.rename(new), lambda: file.replace(draw.choice(files))]
            ways += [lambda: file.open("a").write("+"), lambda: shutil.copy(file, new)]
        if folders and (folder := draw.choice(folders)):
            ways += [lambda: shutil.rmtree(folder), lambda: (shutil.rmtree(folder), folder.mkdir())]
            ways += [lambda: folder.rename(root / new.name), lambda: os.listdir(folder) or folder.rmdir()]
        draw.choice(ways)()
        walked = sorted(os.path.join(inner, name) for inner, *names in os.walk(root) for name in sum(names, []))
        print(step, [(it, sorted(os.listdir(it)) if os.path.isdir(it) else open(it).read()) for it in walked])
"""
CACHING = """
import os, subprocess

def backend(graph, inputs):
    os.makedirs("vendor", exist_ok=True)
    with open("vendor/source", "w") as source:
        source.write("kernel")
    subprocess.run(["cp", "vendor/source", "vendor/built"], check=True)
    return graph
"""


@needs_the_kernel
def test_ordinary_code_keeps_its_cells_and_a_needed_effect_is_a_gap(project, listener):
    project.write("lib.py", LIBRARY)
    project.write("test_lib.py", TESTS)
    project.write("runs.pt", "a week of training")
    before = tree_of(project.folder)
    ran = project.pytest("--compile-replay=lib", "--compile-mode=aot", "--compile-timeout=10", PORT=str(listener.port))
    cells = {cell["scenario"].removeprefix("lib."): cell for cell in ran.results["cells"]}
    checked = {name: cell["outcome"] for name, cell in cells.items() if cell["outcome"] != "invalid"}
    assert checked.pop("through_a_file") == checked.pop("through_shards") == "mismatch", ran.output
    assert {*checked} == {"scaled", "save_run", "counted", "in_a_temporary_folder", "with_a_worker"}, ran.output
    assert {*checked.values()} <= {"pass", "fallback"}
    assert "held back: the calls' attempts to remove runs, write runs.pt" in cells["save_run"]["unchecked"]
    connecting = f"connect to 127.0.0.1:{listener.port}"
    gaps = {
        "uploads": connecting,
        "retries": connecting,
        "runs_a_command": "run cp",
        "writes_natively": "write a file",
    }
    for name, effect in gaps.items():
        assert cells[name]["ok"] and f"needs an effect that is held back, to {effect}" in cells[name]["message"]
    assert "could not be replayed: 4" in ran.output
    assert {name.partition("/")[0] for name in changes(before, project.folder)} == {
        "cache",
        "out.json",
        "out.json.private",
    }
    assert (project.folder / "cache/count").read_text() == "1" and listener.heard() == [0, 0, 0]


def test_confined_code_sees_its_own_changes_as_it_would_for_real(project, tmp_path_factory):
    project.write("steps.py", FILE_STEPS)
    for case, name in itertools.product(range(60), ("a", "b/c", "b/d/e")):
        project.write(f"cases/{case}/{name}", name)
    before, confined = tree_of(project.folder), project.python("steps.py", tmp_path_factory.mktemp("scratch"))
    assert not changes(before, project.folder)
    real = project.python("steps.py")
    assert real.status == 0 and confined.output.splitlines() == real.output.splitlines()


@needs_the_kernel
def test_a_scripts_modules_are_imported_again_without_their_effects(project):
    project.write(
        "setup_run.py", 'import os, torch\nos.system("rm -rf out && mkdir out")\nclass Net(torch.nn.Linear): pass'
    )
    project.write(
        "train.py",
        """
        import torch, setup_run
        net = setup_run.Net(4, 2)
        torch.compile(net)(torch.randn(3, 4)).relu().sum().backward()
        torch.compile(lambda x: x.sin() + 1)(torch.randn(3))
        torch.save(net.state_dict(), "out/final.pt")
        """,
    )
    ran = project.command("script", "--mode=inductor", "--cold", "train.py")
    assert ran.status == 0 and "2 of 2 cells pass" in ran.output, ran.output
    assert (project.folder / "out/final.pt").exists()


def test_a_gap_names_the_effect_that_an_import_needs(project, listener):
    connecting = f"socket.create_connection(('127.0.0.1', {listener.port}))"
    project.write("lib.py", f"import socket\n{connecting}\ndef gate(x): return x.sin()")
    project.write("train.py", "import lib, torch\ntorch.compile(lib.gate)(torch.ones(2))")
    ran = project.command("script", "--mode=aot", "train.py")
    assert ran.status == 1 and f"held back, to connect to 127.0.0.1:{listener.port};" in ran.output, ran.output
    assert "lib.py:2)" in ran.output and listener.heard() == [1, 0, 0]


@needs_the_kernel
def test_a_backend_that_may_not_write_its_cache_is_not_blamed(project):
    project.write("caching.py", CACHING)
    project.write("train.py", "import torch\ntorch.compile(lambda x: x + 1)(torch.ones(2))")
    (project.folder / "vendor").mkdir()
    arguments = ["script", "--mode=caching:backend", "train.py"]
    ran = project.command(*arguments)
    assert ran.status == 1 and "on cpu: invalid" in ran.output and "may not write vendor/source" in ran.output
    assert project.command(*arguments, COMPILE_SUITE_WRITABLE="vendor").status == 0
    assert (project.folder / "vendor/built").exists()


def test_a_check_target_stays_free_to_write(project):
    project.write(
        "model.py", "import os, torch\ndef build(): return os.system('touch fetched') or torch.neg, (torch.ones(2),)"
    )
    assert project.command("check", "model.py:build", "--mode=eager").status == 0
    assert (project.folder / "fetched").exists()


@pytest.mark.skipif(not has_seccomp(), reason="the older kernel is imitated by a filter")
def test_without_the_kernels_guards_pythons_hold_and_the_run_says_so(project, listener):
    project.write("old_kernel.py", OLD_KERNEL)
    project.write("lib.py", "from harmful import harm\nharm()\ndef gate(x):\n    harm()\n    return x.erf()")
    project.write(
        "train.py", "import builtins, torch\nbuiltins.FIRST_RUN = 1\nimport lib\ntorch.compile(lib.gate)(torch.ones(2))"
    )
    before, command = tree_of(project.folder), ["old_kernel.py", "-m", "compile_suite"]
    ran = project.python(
        *command, "script", "--mode=inductor", "--cold", "train.py", PORT=str(listener.port), ONLY_PYTHON="1"
    )
    guard = "Python's audit hooks, since this system has no Landlock and no seccomp"
    assert ran.status == 0 and guard in ran.output, ran.output
    assert not changes(before, project.folder) and listener.heard() == [0, 0, 0]
    assert guard in project.python(*command, "doctor").output
