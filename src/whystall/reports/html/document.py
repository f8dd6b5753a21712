"""Packs data, scripts and style into one file that can reach no network."""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

_FOLDER = files(__package__)
_START = 'import "page/main.js";'


def document(title: str, data: Mapping[str, object]) -> bytes:
    """The data is compressed and in base64, so no name in it can be taken for markup."""
    style, imports = _asset("page.css"), _import_map()
    policy = (
        f"default-src 'none'; script-src data: {_hash(imports)} {_hash(_START)}; style-src {_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = jinja2.Environment(autoescape=True).from_string(_asset("page.html"))
    return template.render(
        title=title,
        policy=policy,
        style=Markup(style),
        imports=Markup(imports),
        start=Markup(_START),
        data=_base64(gzip.compress(msgspec.json.encode(data), compresslevel=6, mtime=0)),
    ).encode(errors="replace")


def _asset(name: str) -> str:
    return (_FOLDER / "assets" / name).read_text("utf-8")


def _import_map() -> str:
    """A module at a data: URL has no folder, so its relative imports become names in the map."""
    modules = {
        f"page/{file.name}": file.read_text("utf-8").replace(' from "./', ' from "page/')
        for file in (_FOLDER / "scripts").iterdir()
        if file.name.endswith(".js") and file.name != "types.js"
    }
    urls = {name: f"data:text/javascript;base64,{_base64(text.encode())}" for name, text in modules.items()}
    return json.dumps({"imports": urls}, sort_keys=True)


def _hash(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
