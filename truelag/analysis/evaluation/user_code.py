"""Import and call a user's Python code, so that its failures become errors that name their file and line."""

from __future__ import annotations

import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from truelag.core.errors import TruelagError


def import_user_module(place: str, where: str) -> ModuleType:
    """Import a module by its name, or by the path of its .py file. `where` begins each error's message."""
    folder, module = (Path(place).parent, Path(place).stem) if place.endswith(".py") else (Path(), place)
    if place.endswith(".py") and not Path(place).is_file():
        raise TruelagError(f"{where}: there is no file {place}. Check the path.")
    sys.path.insert(0, os.path.abspath(folder))
    imported: ModuleType = call_user_code(where, importlib.import_module, module)
    if place.endswith(".py") and Path(imported.__file__ or "").resolve() != Path(place).resolve():
        raise TruelagError(f"{where}: another module is called {module!r} already. Rename the file.")
    return imported


def call_user_code(where: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the user's code, and turn any failure into one error that names their file and line."""
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        libraries = (str(Path(__file__).parents[2]), "<", *map(sysconfig.get_path, ("stdlib", "purelib")))
        user_frames = [
            one for one in traceback.extract_tb(error.__traceback__) if not one.filename.startswith(libraries)
        ]
        place = f" at {user_frames[-1].filename}, line {user_frames[-1].lineno}" if user_frames else ""
        raise TruelagError(f"{where}: {type(error).__name__}{place}: {error}") from None
