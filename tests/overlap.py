"""Run a module's live tests at the same time, since they spend most of it waiting for a recording."""

import contextlib
import functools
import inspect
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Background, Namespace

from truelag.system.address import Address

MAX_AT_ONCE = 6
_OUTCOME = pytest.StashKey()


def overlapped(test):
    """Run the test in a thread, beside the other selected tests of its module that have this decorator.

    The first of them runs them all, and each reports its own outcome. Tests with a `namespace` form a separate group.
    A test may take parameters, session fixtures, `tmp_path`, `start` and `namespace`. It must not patch anything in
    this process, or look at its threads, descriptors or children.

    If xdist splits a module between two workers, each runs the whole group and reports its own share.
    """

    @functools.wraps(test)
    def report(request, **_):
        if _OUTCOME not in request.node.stash:
            _run_group(request)
        request.node.stash[_OUTCOME].result()

    names = [*inspect.signature(test).parameters, "request"]
    report.__signature__ = inspect.Signature(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names)
    report.overlapped_test = test
    return report


def _run_group(request):
    """Run every test in the requesting test's group, and leave a future with its outcome in each one's stash."""

    def group_of(item):
        return item.path, hasattr(getattr(item, "function", None), "overlapped_test"), "namespace" in item.fixturenames

    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        for item in request.session.items:
            is_due = _OUTCOME not in item.stash and not item.get_closest_marker("skip")
            if is_due and group_of(item) == group_of(request.node):
                with contextlib.suppress(pytest.skip.Exception):  # the test's own setup reports that
                    item.stash[_OUTCOME] = pool.submit(_run, item.function.overlapped_test, _arguments(item, request))


def _arguments(item, request):
    """Return a test's arguments by name, with None for `start` and `namespace`."""
    given = {"start": None, "namespace": None, **(item.callspec.params if hasattr(item, "callspec") else {})}
    given["tmp_path"] = request.getfixturevalue("tmp_path_factory").mktemp("overlapped")
    names = inspect.signature(item.function.overlapped_test).parameters
    return {name: given[name] if name in given else request.getfixturevalue(name) for name in names}


def _run(test, arguments):
    """Call a test with its own `start` and `namespace`, and then kill the programs that it started."""
    with contextlib.ExitStack() as stack:

        def start(*command, **options):
            program = Background(command, **options)
            stack.callback(program.kill)
            return program

        if "start" in arguments:
            arguments["start"] = start
        if "namespace" in arguments:
            arguments["namespace"] = Namespace(start, ["unshare", "-Urnm"])
        test(**arguments)


@contextlib.contextmanager
def reserved_address(kind=socket.SOCK_DGRAM):
    """Yield a loopback address that no other test can take, for a server that is absent, restarts or binds by itself.

    Holding the port on 127.0.0.1 keeps other reservations and wildcard listeners off it, on every loopback address.
    """
    with socket.socket(socket.AF_INET, kind) as holder:
        holder.bind(("127.0.0.1", 0))
        yield Address("127.0.0.77", holder.getsockname()[1])
