"""The projects beside this file, whose stores releases wrote."""

import json
import shutil
from pathlib import Path


def copy_project(name, folder):
    """With its store where the folder keeps one: on the disk or on S3."""
    project = Path(__file__).with_name(name)
    shutil.copytree(project, folder.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("store"))
    text = (project / "replay.toml").read_text()
    folder.write("replay.toml", text.replace('store = "store"', f'store = "{folder.store.url or ".replay"}"'))
    for file in (project / "store").rglob("*"):
        if file.is_file():
            folder.store.write(file.relative_to(project / "store").as_posix(), file.read_bytes())
    return folder


def format_of(folder):
    return json.loads(folder.store.read("store.json"))["format"]
