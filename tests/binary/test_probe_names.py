"""A uprobe finds the names that ``symbolize`` gives, and says which calls it would miss."""

import re
import warnings

import pytest

import perfev
from perfev import EventError, PerfevWarning

from support import needs
from support.programs import run

pytestmark = needs("perf_event", "root", "program:cc", "pmu:uprobe")
PRIVATE = "static void work(void) {}\nint main(void) { for (int n = 0; n < 30; n++) work(); }"


def compiled(path, source, *flags, language="c"):
    run("cc", "-Wl,--build-id", f"-x{language}", "-", "-o", path, *flags, input=source)
    return path


def calls(program, *places):
    probes = [perfev.uprobe(program, place) for place in places]
    with perfev.Counters(*probes, target=perfev.Command([program])) as counters:
        pass
    return [counters.read()[probe.name].value for probe in probes]


@pytest.mark.parametrize("how", ["link", "path", pytest.param("embedded", marks=needs("program:xz"))])
def test_a_name_that_only_a_debug_file_has(how, tmp_path):
    program = compiled(tmp_path / "job", PRIVATE)
    debug = tmp_path / ("job.debug" if how == "path" else "symbols")
    run("objcopy", "--only-keep-debug", program, debug)
    run("strip", program)
    if how == "link":
        run("objcopy", f"--add-gnu-debuglink={debug}", program)
    elif how == "embedded":
        run("xz", debug)
        run("objcopy", f"--add-section=.gnu_debugdata={debug}.xz", program)
    assert calls(program, "work") == [30]


def test_the_debug_file_of_another_build_places_no_probe(tmp_path):
    run(
        "objcopy",
        "--only-keep-debug",
        compiled(tmp_path / "job", PRIVATE, "-O1", "-fno-inline"),
        tmp_path / "job.debug",
    )
    with pytest.raises(EventError, match=r"job\.debug, but .* its build id is"):
        perfev.uprobe(compiled(tmp_path / "job", PRIVATE, "-s"), "work")


def test_a_function_of_another_file(tmp_path):
    program = compiled(tmp_path / "job", "int getppid(void); int main(void) { return getppid() < 0; }", "-s")
    with pytest.raises(EventError, match=r"It is in libc\.so"):
        perfev.uprobe(program, "getppid")
    library = compiled(tmp_path / "a.so", "void far(void); void near(void) { far(); }", "-shared", "-fPIC", "-s")
    with pytest.raises(EventError, match="only calls a function of that name"):
        perfev.uprobe(library, "far")


@pytest.mark.parametrize("suffix", ["constprop.0", "isra.0", "part.0", "constprop.0.isra.0", "llvm.1234"])
def test_copies_are_named_and_can_be_probed(suffix, tmp_path):
    source = f"""
    static void copy(void) __asm__("work.{suffix}");
    static void only(void) __asm__("gone.{suffix}");
    static void copy(void) {{}}
    static void only(void) {{}}
    void work(void) {{}}
    int main(void) {{ work(); only(); for (int n = 0; n < 9; n++) copy(); }}"""
    program = compiled(tmp_path / "job", source)
    with pytest.warns(PerfevWarning, match=f"misses the calls .* work.{suffix} at 0x"):
        assert calls(program, "work", f"work.{suffix}") == [1, 9]
    with pytest.raises(EventError, match=f"only what the compiler made of it: gone.{suffix}"):
        perfev.uprobe(program, "gone")


def test_a_cold_piece_is_no_copy_and_does_not_return(tmp_path):
    program = compiled(tmp_path / "job", 'void cold(void) __asm__("work.cold"); void cold(void) {}\n' + PRIVATE)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert calls(program, "work") == [30]
    with pytest.raises(EventError, match="jumped to and not called"):
        perfev.uprobe(program, "work.cold", retprobe=True)


def test_private_functions_of_one_name_are_listed_with_their_offsets(tmp_path):
    other = compiled(
        tmp_path / "other.o", "static void work(void) {} __attribute__((constructor)) void f(void) { work(); }", "-c"
    )
    program = compiled(tmp_path / "job", PRIVATE, "-xnone", other)
    with pytest.raises(EventError, match="2 functions named 'work'") as caught:
        perfev.uprobe(program, "work")
    offsets = [int(digits, 16) for digits in re.findall(r"at (0x\w+)", str(caught.value))]
    assert sorted(calls(program, *offsets)) == [1, 30]


@pytest.mark.parametrize("flags", [(), ("-s",)])
def test_symbol_versions(flags, tmp_path):
    (tmp_path / "versions").write_text("V1 { global: work; old; new; }; V2 { global: work; } V1;")
    source = 'void old(void) {} void new(void) {} __asm__(".symver old,work@V1; .symver new,work@@V2");'
    library = compiled(
        tmp_path / "a.so", source, "-shared", "-fPIC", f"-Wl,--version-script={tmp_path}/versions", *flags
    )

    def offset(name):
        return perfev.uprobe(library, name).attrs[0].probe_offset

    assert (offset("work@V1"), offset("work@@V2")) == (offset("old"), offset("new"))
    with pytest.warns(PerfevWarning, match="work@V1 at"):
        assert offset("work") == offset("new")


@needs("program:c++")
def test_demangled_names(tmp_path):
    source = "namespace a { void one(int) {} void two(int) {} void two(long) {} } int main() { a::one(1); a::one(2); }"
    program = compiled(tmp_path / "job", source, language="c++")
    assert calls(program, "a::one") == [2]
    with pytest.raises(EventError, match="give one of _ZN1a3twoEi, _ZN1a3twoEl"):
        perfev.uprobe(program, "a::two")
