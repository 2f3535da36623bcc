from truelag.cli.options import Json


def doctor(as_json: Json = False) -> None:
    """Say what on this host hurts timing, and how to fix it.

    Nothing is changed.
    """
    from truelag.cli.terminal import print_checks, print_json
    from truelag.probes.doctor import examine

    checks = examine()
    if as_json:
        print_json({"checks": [check._asdict() for check in checks]})
    else:
        print_checks(checks)
