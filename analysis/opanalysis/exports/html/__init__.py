"""One web page that holds a profile and the program that shows it. See docs/page.md."""

from typing import BinaryIO

from opanalysis.dataset import Dataset
from opanalysis.exports.html.contents import gather
from opanalysis.exports.html.document import document
from opanalysis.exports.html.packing import pack
from opanalysis.exports.options import Options


def write(profile: Dataset, file: BinaryIO, options: Options) -> None:
    file.write(document(pack(gather(profile, options))).encode())
