"""Joins the assets and the packed data into one file that may load nothing else."""

import base64
import hashlib
from importlib import resources
from string import Template

# They share one scope, and each may use those before it. Panels are shown in this order.
SCRIPTS = (
    "unpack.js",
    "dom.js",
    "format.js",
    "colors.js",
    "tree.js",
    "state.js",
    "panels.js",
    "header.js",
    "time-axis.js",
    "timeline-paint.js",
    "timeline.js",
    "flame-boxes.js",
    "flame-paint.js",
    "flame-view.js",
    "flame.js",
    "table.js",
    "functions.js",
    "source.js",
    "imbalance.js",
    "accounting.js",
    "main.js",
)
STYLES = ("theme.css", "layout.css", "panels.css", "imbalance.css")


def document(packed: str) -> str:
    script, style = ("\n".join(map(_asset, names)) for names in (SCRIPTS, STYLES))
    policy = (
        "default-src 'none'",
        f"script-src {_digest(script)}",
        f"style-src {_digest(style)}",
        "img-src data:",  # The empty icon, without which a browser asks the server for one.
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    )
    template = Template(_asset("page.html"))
    return template.substitute(policy="; ".join(policy), style=style, script=script, data=packed)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
