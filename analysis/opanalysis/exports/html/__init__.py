"""One web page that holds a profile and the program that shows it.

The assets are plain JavaScript and CSS, joined with no build step. They may use nothing newer than
Firefox 113 and Safari 16.4 have. The Content-Security-Policy allows only the page's own script and
style, no requests, and no HTML made from strings. Every figure is a sum that the browser makes over
the selected cells (cells.py).

To add a panel, put its data in `gather` (contents.py), and name a script that calls `addPanel`
(assets/panels.js) in `SCRIPTS` (document.py). state.js lists what a panel can watch, and address.js
which of that is part of a view. tests/page drives the page in browsers, and `python -m
docs.make_flamegraph` makes the manual's picture.
"""

from typing import BinaryIO

from opanalysis.dataset import Dataset
from opanalysis.exports.html.contents import gather
from opanalysis.exports.html.document import document
from opanalysis.exports.html.packing import pack
from opanalysis.exports.options import Options


def write(profile: Dataset, file: BinaryIO, options: Options) -> None:
    file.write(document(pack(gather(profile, options))).encode())
