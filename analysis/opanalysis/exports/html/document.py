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
    "names.js",
    "colors.js",
    "cells.js",
    "tree.js",
    "spread.js",
    "state.js",
    "address.js",
    "panels.js",
    "header.js",
    "selection.js",
    "table.js",
    "changes.js",
    "summary.js",
    "time-axis.js",
    "timeline-layers.js",
    "timeline-paint.js",
    "timeline.js",
    "heat-map-rows.js",
    "heat-map.js",
    "flame-boxes.js",
    "flame-search.js",
    "flame-paint.js",
    "flame-view.js",
    "flame.js",
    "functions.js",
    "source.js",
    "imbalance.js",
    "accounting.js",
    "main.js",
)
STYLES = ("theme.css", "layout.css", "panels.css", "summary.css", "units.css")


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
