"""SVG and InkML, with one drawing in each file. No entity is expanded, and nothing is fetched."""

from defusedxml import DefusedXmlException, ElementTree

from trainers.data.columns import NotDrawings
from trainers.data.formats.documents import Record
from trainers.data.formats.inkml import read_inkml
from trainers.data.sources import SourceFile
from trainers.data.streams import unpacked_blocks
from trainers.errors import InputError, one_line

MAX_XML_BYTES = 32 << 20


def read_xml(file: SourceFile) -> list[Record]:
    """Return the file's one drawing, as a list of one record."""
    try:
        root = ElementTree.fromstring(_bytes_of(file))
        kind = root.tag.rpartition("}")[2]
        if kind == "svg":
            from trainers.data.formats.svg import read_svg  # Its libraries are slow to import.

            return [{"drawing": read_svg(root)}]
        if kind == "ink":
            return [read_inkml(root)]
    except DefusedXmlException as error:
        raise InputError(
            f"{file} declares XML entities, which aren't expanded. Save it without."
        ) from error
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        cause = one_line(str(error) or "it has a malformed value")
        raise InputError(f"{file} can't be read as SVG or InkML: {cause}") from error
    raise NotDrawings(f"{file} is XML, with the root <{kind}>. Only SVG and InkML are read.")


def _bytes_of(file: SourceFile) -> bytes:
    data = b""
    for block in unpacked_blocks(file):
        data += block
        if len(data) > MAX_XML_BYTES:
            raise InputError(
                f"{file} has more than {MAX_XML_BYTES >> 20} MiB of XML, and one drawing needs far "
                "less. Save it without embedded pictures, or leave it out.",
                code="too_large",
            )
    return data
