"""Test truelag.h with real compilers."""

import os
import subprocess

import numpy as np
import pytest
from support import cli, codes

import truelag

C = """
#include <stdio.h>
#include <truelag.h>
void act(truelag_loop *loop, int cycle);
int main(void) {
    truelag_loop loop;
    int cycle;
    truelag_open(&loop, "arm", 2000000, 0);
    for (cycle = 0; cycle < 100; cycle++) {
        if (cycle < 50) truelag_tick(&loop); else truelag_tick_planned(&loop, truelag_now() - 5000000000);
        act(&loop, cycle);
    }
    truelag_close(&loop);
    truelag_close(&loop);
    truelag_tick(&loop);
    return puts("done") < 0;
}
"""
C_ELSEWHERE = """
#include <truelag.h>
void act(truelag_loop *loop, int cycle);
void act(truelag_loop *loop, int cycle) {
    truelag_span(loop, cycle % 2 ? "policy" : "pol", truelag_now() - 7000000000);
    truelag_mark(loop, "command", cycle);
}
"""
CPP = """
#include <truelag.h>
int main() {
    using namespace std::chrono;
    truelag::Loop loop("arm", milliseconds(2), microseconds(300));
    loop.tick(steady_clock::now() - seconds(5));
    loop.tick(truelag_now() - 5000000000);
    loop.tick();
    auto outer = loop.span("outer");
    { auto inner = loop.span("inner"); loop.mark("command", 7); }
}
"""


def record_program(program, folder, status=0):
    """Record the program, check its exit status, and return the run."""
    cli("record", "-o", folder / "run", "--", program, status=status)
    return truelag.load(folder / "run")


def check_c(program, tmp_path):
    """Check that the C program runs alone, and that its recording holds what it did."""
    assert subprocess.run(program, capture_output=True, text=True, check=True).stdout == "done\n"
    run = record_program(program, tmp_path)
    assert {name: len(stream) for name, stream in run.items()} == {
        "arm/period": 99,
        "arm/lateness": 99,
        "arm/pol": 50,
        "arm/policy": 50,
    }
    assert np.array_equal(run["arm/lateness"].delay_ns[:49], run["arm/period"].delay_ns[:49] - 2_000_000)
    assert np.all(run["arm/lateness"].delay_ns[49:] // 10**9 == 5)
    assert np.all(run["arm/policy"].delay_ns // 10**9 == 7)
    assert run.tables["arm:mark:command"]["id"].tolist() == list(range(100))
    assert (run["arm/lateness"].details["deadline_s"], run.notes) == (0.001, ())


def check_cpp(program, tmp_path):
    """Check that the C++ program's recording holds what it did."""
    run = record_program(program, tmp_path)
    assert (run["arm/lateness"].delay_ns // 10**9).tolist()[:2] == [5, 5]
    assert len(run["arm/outer"]) == len(run["arm/inner"]) == 1
    assert run["arm/outer"].delay_ns[0] > run["arm/inner"].delay_ns[0]
    assert run["arm/lateness"].details["deadline_s"] == 0.0003


@pytest.mark.parametrize("flags", [["-std=c99"], ["-std=gnu17", "-D_FORTIFY_SOURCE=2", "-fsanitize=address,undefined"]])
def test_c(build, tmp_path, flags):
    check_c(build(C, C_ELSEWHERE, flags=flags), tmp_path)


@pytest.mark.parametrize("flags", [["-std=c++11", "-fno-elide-constructors"], ["-std=c++20", "-fno-exceptions"]])
def test_cpp(build, tmp_path, flags):
    check_cpp(build(CPP, compiler="c++", flags=[*flags, "-Wold-style-cast"]), tmp_path)


def test_it_compiles_without_a_warning_for_the_thread_sanitizer(build):
    assert build(C_ELSEWHERE, flags=["-fsanitize=thread", "-c"]).stat().st_size


def test_clang(build, clang, tmp_path):
    check_c(build(C, C_ELSEWHERE, compiler=clang, flags=["-std=c99"]), tmp_path / "c")
    check_cpp(build(CPP, compiler=f"{clang}++", flags=["-std=c++17"]), tmp_path / "cpp")


def test_the_loop_neither_calls_the_system_nor_allocates_nor_faults(build):
    """The kernel kills the program for any call but those that this test needs itself."""
    program = build("""
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <truelag.h>
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
static long faults(void) { struct rusage used; getrusage(RUSAGE_SELF, &used); return used.ru_minflt; }
int main(int argc, char **argv) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_clock_gettime),
        ALLOW(SYS_getrusage), ALLOW(SYS_exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    truelag_loop loop;
    if (truelag_open(&loop, argv[0] + strlen(argv[0]) - 7, 1000000, 0)) return 10;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 11;
    size_t allocated = mallinfo2().uordblks;
    long before = faults();
    for (int cycle = 0; cycle < 100000; cycle++) {
        truelag_tick(&loop);
        truelag_span(&loop, "policy", truelag_now());
        truelag_mark(&loop, "command", cycle);
    }
    if (argc > 1) truelag_close(&loop);
    _exit(mallinfo2().uordblks != allocated ? 12 : faults() - before > 20 ? 13 : 0); /* the ring has 645 pages */
}
""")
    assert subprocess.run(program).returncode == 0
    assert subprocess.run([program, "closing does call the system"]).returncode < 0


def test_records_are_never_torn_when_threads_outrun_the_collector(build, tmp_path):
    source = """
#include <pthread.h>
#include <truelag.h>
static truelag_loop loop;
static int64_t until;
static void *work(void *name) {
    int64_t count = 0;
    while (truelag_now() < until) truelag_mark(&loop, name, count++ * 256 + *(char *)name);
    return (void *)count;
}
int main(void) {
    static char a[] = "a", b[] = "b";
    pthread_t other;
    void *mine, *others;
    truelag_open(&loop, "arm", 1000000, 0);
    until = truelag_now() + 1000000000;
    pthread_create(&other, NULL, work, a);
    mine = work(b);
    pthread_join(other, &others);
    truelag_close(&loop);
    printf("%ld", (long)mine + (long)others);
}
"""
    done = cli("record", "--json", "-o", tmp_path / "run", "--", build(source, flags=["-std=gnu99", "-pthread"]))
    run = truelag.load(tmp_path / "run")
    tables = {key[-1]: table for key, table in run.tables.items() if ":mark:" in key}
    for name, table in tables.items():
        assert np.all(table["id"] % 256 == ord(name))
        assert np.all(np.diff(table["id"]) > 0)
        assert np.all(np.diff(table["time_ns"]) >= 0)
    written = int(done.stderr.partition("Wrote")[0])
    assert sum(map(len, tables.values())) + run["arm/lateness"].details["dropped"] == written


def test_a_crash_right_after_opening_loses_nothing(build, tmp_path):
    source = """
#include <signal.h>
#include <truelag.h>
int main(void) {
    truelag_loop loop;
    truelag_open(&loop, "arm", 1000000, 0);
    for (int cycle = 0; cycle < 1000; cycle++) truelag_tick(&loop);
    raise(SIGKILL);
}
"""
    run = record_program(build(source), tmp_path, status=137)
    assert (len(run["arm/period"]), codes(run.notes)) == (999, {"program-failed"})


def test_a_loop_that_cannot_be_recorded_says_so_and_runs(build, tmp_path):
    environment = {**os.environ, "TRUELAG_RINGS": str(tmp_path / "gone")}
    done = subprocess.run(build(C, C_ELSEWHERE), env=environment, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (
        "done\n",
        "truelag: the loop 'arm' is not recorded: No such file or directory\n",
    )
