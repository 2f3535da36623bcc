"""Implement `truelag doctor`: check this host's settings for timing problems."""

from truelag.cli.options import Json

_STATUS_WIDTH = len("warning")


def doctor(as_json: Json = False) -> None:
    """Say what on this host hurts timing, and how to fix it.

    Nothing is changed.
    """
    from truelag.cli.terminal import Note, print_json, print_notes, print_shell_command
    from truelag.probes.doctor import run_checks

    checks = run_checks()
    if as_json:
        print_json({"checks": [check._asdict() for check in checks]})
        return
    for check in checks:
        subject = f"{check.name} ({check.subject})" if check.subject else check.name
        status = Note(check.status.ljust(_STATUS_WIDTH), check.value, subject, is_warning=check.status == "warning")
        print_notes([status, Note(" " * _STATUS_WIDTH, check.why)])
        if check.fix:
            print_shell_command(check.fix, indent=_STATUS_WIDTH + 1)
        print()
