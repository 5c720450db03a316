"""The stack check fires near the real end of the stack, under each C library that is installed."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import guardcache.core

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it compares Linux's C libraries")

KIB = 1024
RESERVE = 256 * KIB
THREAD_STACK = 1024 * KIB
PROGRAM = r"""
#include "c_stack.h"
#include <sys/wait.h>

static void use_reserve(void) {
    volatile char frame[200 * 1024];
    for (int at = sizeof frame - 1; at >= 0; at--) frame[at] = 0;
}

static char *descend(void) {
    volatile char frame[1024] = {0};
    if (!gc_stack_is_low()) return descend() + frame[0];
    use_reserve();
    return __builtin_frame_address(0);
}

static void *measure(void *forks) {
    if (forks && fork()) return (void *)(long)wait(NULL);
    printf("%td\n", (char *)__builtin_frame_address(0) - descend());
    exit(0);
}

int main(int count, char **words) {
    pthread_t thread;
    pthread_attr_t attributes;
    if (!strcmp(words[1], "main")) measure(NULL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1024 * 1024);
    pthread_create(&thread, &attributes, measure, strcmp(words[1], "fork") ? NULL : words);
    return pthread_join(thread, NULL);
}
"""


@pytest.fixture(scope="module", params=["cc", "musl-gcc"])
def program(request, tmp_path_factory):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    path = tmp_path_factory.mktemp("c_stack") / "descend"
    folders = [Path(guardcache.core.__file__).parent, sysconfig.get_path("include")]
    flags = [
        *(f"-I{each}" for each in folders),
        "-idirafter",
        "/usr/include",
        "-O1",
        "-fno-inline",
        "-pthread",
    ]
    command = [request.param, *flags, "-o", path, "-xc", "-"]
    subprocess.run(command, input=PROGRAM, text=True, check=True)
    return path


def usable(program, thread, limit, environment=None):
    command = ["sh", "-c", f'ulimit -s {limit // KIB} && exec "$0" {thread}', program]
    return int(subprocess.check_output(command, env={"PATH": os.defpath} | (environment or {})))


@pytest.mark.parametrize("limit", [1024 * KIB, 8192 * KIB])
def test_the_main_thread_can_use_its_limit(program, limit):
    assert usable(program, "main", limit) == pytest.approx(limit - RESERVE, abs=32 * KIB)


def test_the_environment_takes_its_part_of_the_limit(program):
    environment = {f"PADDING{n}": "x" * 100 * KIB for n in range(5)}
    expected = 4096 * KIB - 500 * KIB - RESERVE
    assert usable(program, "main", 4096 * KIB, environment) == pytest.approx(expected, abs=32 * KIB)


@pytest.mark.parametrize("thread", ["thread", "fork"])
def test_another_thread_has_its_own_stack_even_after_it_forks(program, thread):
    assert usable(program, thread, 8192 * KIB) == pytest.approx(
        THREAD_STACK - RESERVE, abs=32 * KIB
    )
