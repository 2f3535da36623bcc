"""Write the flags into commands.md, the signatures into api.md, and the codes into finding-codes.md.

The rest of those pages is written by hand. Signatures are read from the source and not imported, since an adapter
needs its simulator.
"""

import ast
import re
from pathlib import Path

import typer

from truelag.cli import app
from truelag.core.finding_catalogue import SECTIONS

DOCS = Path(__file__).parent
JOBS = typer.main.get_command(app)
READING = [one for one in JOBS.commands["stats"].params if one.name not in ("source", "as_json")]


def commands(text):
    """Return commands.md with its tables rewritten. A command keeps the link that its row had."""
    links = dict(re.findall(r"(?m)^\| \[`(\w+)`\]\((.*?)\)", text))
    tables = "".join(
        f"### {job}\n\n| command | does | takes |\n|---|---|---|\n"
        + "".join(f"| [`{one.name}`]({links.get(one.name, '')}) | {one.summary} | `{usage(one)}` |\n" for one in own)
        + "\n"
        for job, own in JOBS.by_job().items()
    )
    before, _, rest = text.partition("### ")
    text = before + tables + rest[rest.index("\n## ") + 1 :]
    return re.sub(r"(`READING` stands for )`.*?`", lambda old: f"{old[1]}`{' '.join(map(flag, READING))}`", text)


def usage(command):
    options = [one for one in command.params if one not in command.arguments]
    words = [flag(one) for one in sorted(options, key=lambda one: not one.required)]
    flags = " ".join(words).replace(" ".join(map(flag, READING)), "[READING]").replace("|", "\\|")
    arguments = " ".join(one.metavar for one in command.arguments)
    return f"{flags} {arguments}" if arguments.startswith("--") else f"{arguments} {flags}".strip()


def flag(option):
    text = option.opts[0] if option.is_flag else f"{option.opts[0]} {option.metavar or option.name.upper()}"
    return text if option.required else f"[{text}]"


def api(text):
    """Return api.md with its signatures rewritten.

    Under a heading that names a module, each row begins with its names.
    """
    lines, module = [], ""
    for line in text.splitlines(keepends=True):
        if heading := re.match(r"## `(.*?)`", line):
            module = heading[1]
        elif line.startswith("| `"):
            first, _, rest = line.partition(" | ")
            names = ", ".join(f"`{signature(module, name)}`" for name in re.findall(r"`([\w.]+)[^`]*`", first))
            line = f"| {names} | {rest}"
        lines.append(line)
    return "".join(lines)


def signature(module, name):
    outer, _, member = name.partition(".")
    module, node = find(module, outer)
    if isinstance(node, ast.ClassDef):
        node = member_of(module, node, member or "__init__") or (None if member else fields_of(node))
    if node is None:
        raise LookupError(f"api.md names {name}, which {module} does not have")
    if not isinstance(node, ast.FunctionDef) or any("property" in ast.unparse(one) for one in node.decorator_list):
        return name
    arguments = node.args
    arguments.args = [one for one in arguments.args if one.arg not in ("self", "cls")]
    for one in ast.walk(arguments):
        one.annotation = None
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [find(module, one.id)[1].value if isinstance(one, ast.Name) else one for one in defaults]
    return f"{name}({ast.unparse(arguments)})".replace("'", '"')


def find(module, name):
    """Return the module that defines a name, and the definition."""
    path = DOCS.parent.joinpath(*module.split("."))
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8"))
    for node in tree.body:
        if name in (getattr(node, "name", None), *map(ast.unparse, getattr(node, "targets", ()))):
            return module, node
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (one.name for one in node.names):
            return find(node.module, name) if node.module.startswith("truelag.") else (module, None)
    return module, None


def member_of(module, kind, name):
    for node in ast.walk(kind):
        is_set = isinstance(getattr(node, "ctx", None), ast.Store) and ast.unparse(node) in (name, f"self.{name}")
        if is_set or (isinstance(node, ast.FunctionDef) and node.name == name):
            return node
    bases = (find(module, ast.unparse(base)) for base in kind.bases)
    return next((found for home, base in bases if base and (found := member_of(home, base, name))), None)


def fields_of(kind):
    """Return a signature for a dataclass that users make, whose fields all have defaults, and else the class itself."""
    fields = [node for node in kind.body if isinstance(node, ast.AnnAssign)]
    if not fields or not all(node.value for node in fields):
        return kind
    return ast.parse(f"def _({', '.join(f'{one.target.id}={ast.unparse(one.value)}' for one in fields)}): ...").body[0]


def finding_codes(text):
    """Return the page with its introduction kept, and a table for each section of the catalogue."""
    tables = (
        f"\n## {title}\n\n| code | meaning | effect |\n|---|---|---|\n" + "".join(map(finding_row, entries))
        for title, entries in SECTIONS.items()
    )
    return text.partition("\n## ")[0] + "".join(tables)


def finding_row(entry):
    code = f"[`{entry.code}`]({entry.page})" if entry.page else f"`{entry.code}`"
    return f"| {code} | {entry.meaning} | {entry.effect.value} |\n"


PAGES = {DOCS / "commands.md": commands, DOCS / "api.md": api, DOCS / "finding-codes.md": finding_codes}

if __name__ == "__main__":
    for page, refreshed in PAGES.items():
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
