"""Name the files of a checkpoint, and find those that lie beside the one that the user gave."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.files import read_bytes, read_text

INSTALL_REMEDY = "Install truelag's extra [evaluate]: run pip install '.[evaluate]' in its clone."
EXPORT_REMEDY = (
    "Export it first: play.py writes the folder exported/ in unitree_rl_lab, unitree_rl_gym and Isaac Lab, "
    "and mjlab writes an .onnx file beside each checkpoint."
)

_NETWORK_SUFFIXES = (".onnx", ".pt", ".pth", ".jit")
_NETWORK_PATTERNS = ("exported/*.onnx", "*.onnx", "exported/*.pt", "*.pt", "*.jit")
_TRAINING_CHECKPOINT = re.compile(r"model_\d+\.pt")
_ONNX_LOCATION = re.compile(rb"\x08location\x12([\x01-\x7f])([^\x00-\x1f]+)")  # protobuf: a length, then the name
_XML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_XML_FILE = re.compile(r"""<(include|model|mesh|hfield)\b[^>]*?\bfile\s*=\s*["']([^"']+)""")
_XML_FOLDER = re.compile(r"""\b(?:meshdir|assetdir)\s*=\s*["']([^"']+)""")


class Sources(NamedTuple):
    """Hold the paths that the user gave: POLICY, --model, --config and --hook."""

    policy: Path
    model: Path
    config: Path | None = None
    hook: Path | None = None


def is_checkpoint(text: str) -> bool:
    """Return whether the text names an exported folder or a network's file, and not a `module:function`."""
    path = Path(text)
    return path.suffix.lower() in _NETWORK_SUFFIXES or (bool(text) and path.suffix != ".py" and path.exists())


def find_network(policy: Path) -> Path:
    """Return the network's file, given that file or a folder that has one."""
    if policy.is_file():
        return policy
    if not policy.is_dir():
        raise TruelagError(f"{policy}: there is no such file or folder. Check the path.")
    for pattern in _NETWORK_PATTERNS:
        found = [one for one in _visible(policy, pattern) if not _TRAINING_CHECKPOINT.fullmatch(one.name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise TruelagError(f"{policy}: has several networks. Give one of them: {', '.join(map(str, found))}.")
    if deeper := [*_visible(policy, "*/exported/*.onnx"), *_visible(policy, "*/*.onnx"), *_visible(policy, "*/*/*.pt")]:
        raise TruelagError(f"{policy}: is not an exported folder. Give one policy inside it, such as {deeper[-1]}.")
    if _visible(policy, "model_*.pt"):
        raise TruelagError(f"{policy}: has only training checkpoints. {EXPORT_REMEDY}")
    raise TruelagError(f"{policy}: has no ONNX or TorchScript file. Give the folder that has exported/policy.onnx.")


def find_scene(model: Path) -> Path:
    """Return the scene's file, or raise an error if MuJoCo could not open it."""
    if not model.is_file() or model.suffix != ".xml":
        problem = "MuJoCo reads a scene only if its name ends in .xml" if model.is_file() else "there is no such file"
        raise TruelagError(f"{model}: {problem}. Give the robot's MJCF scene as --model.")
    return model


def find_config(sources: Sources) -> Path | None:
    """Return the YAML file that the user gave, or else the one that the exporter leaves near the network."""
    if sources.config:
        return sources.config
    network = find_network(sources.policy)
    folder = network.absolute().parent
    run = folder.parent if folder.name == "exported" else folder
    candidates = [run / "params/deploy.yaml", folder / "deploy.yaml"]
    if network.suffix.lower() == ".onnx":
        candidates.append(run / "params/env.yaml")
    elif network.suffix.lower() in _NETWORK_SUFFIXES:
        candidates.append(folder.parent.parent / f"deploy_mujoco/configs/{folder.name}.yaml")
        if len(beside := [one for one in _visible(folder, "*.yaml") if "kps" in read_text(one)]) == 1:
            candidates += beside
    return next((one for one in candidates if one.is_file()), None)


def digest(sources: Sources) -> str:
    """Return a hash of the content of every file that decides the result. It does not depend on where they are."""
    network, scene = find_network(sources.policy), find_scene(sources.model)
    files = [network, *_external_weights(network), find_config(sources), *_scene_files(scene), sources.hook]
    total = hashlib.sha256()
    for file in files:
        total.update(hashlib.sha256(read_bytes(file) if file else b"").digest())
    return total.hexdigest()


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Return the files that match a pattern, without hidden ones such as macOS's `._policy.onnx`."""
    return sorted(one for one in folder.glob(pattern) if one.is_file() and not one.name.startswith("."))


def _external_weights(network: Path) -> list[Path]:
    """Return the files beside an ONNX file that it names as the location of a tensor."""
    names = {rest[: size[0]] for size, rest in _ONNX_LOCATION.findall(read_bytes(network))}
    files = (network.parent / name.decode(errors="replace") for name in sorted(names))
    return [file for file in files if file.is_file()]


def _scene_files(scene: Path) -> list[Path]:
    """Return a scene's file, and the files that it includes or takes meshes and height fields from."""
    documents, folders, assets = [scene], [scene.parent], []
    for document in documents:  # the list grows as includes are found
        text = _XML_COMMENT.sub("", read_text(document))
        folders += [document.parent]
        folders += [root / name for name in _XML_FOLDER.findall(text) for root in (scene.parent, document.parent)]
        for tag, name in _XML_FILE.findall(text):
            if tag in ("mesh", "hfield"):
                assets.append(name)
                continue
            for file in ((root / name).resolve() for root in (scene.parent, document.parent)):
                if file.is_file() and file not in documents:
                    documents.append(file)
    files = dict.fromkeys((folder / name).resolve() for name in assets for folder in dict.fromkeys(folders))
    return documents + [file for file in files if file.is_file()]
