"""An XML file as a tree that remembers its lines. Entities and outside references are refused."""

import io
from dataclasses import dataclass, field
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl, Locator

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from treadle.model.errors import InputError

MAX_DEPTH = 64
MAX_ELEMENTS = 250_000


class XmlError(InputError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)
    text: str = ""
    """All that stands directly inside, untrimmed and without comments."""


class _TreeBuilder(ContentHandler):
    def __init__(self, locator: Locator) -> None:
        super().__init__()
        self.document = Element("", {}, 1)
        self._position = locator
        self._open: list[tuple[Element, list[str]]] = [(self.document, [])]
        self._count = 0

    @property
    def line(self) -> int:
        return self._position.getLineNumber() or 1

    @property
    def innermost(self) -> Element:
        return self._open[-1][0]

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self._count += 1
        if len(self._open) > MAX_DEPTH:
            raise XmlError(f"elements may be nested at most {MAX_DEPTH} deep", self.line)
        if self._count > MAX_ELEMENTS:
            raise XmlError(f"a file may hold at most {MAX_ELEMENTS:,} elements", self.line)
        element = Element(name, dict(attrs.items()), self.line)
        self.innermost.children.append(element)
        self._open.append((element, []))

    def characters(self, content: str) -> None:
        self._open[-1][1].append(content)

    def endElement(self, name: str) -> None:
        element, pieces = self._open.pop()
        element.text = "".join(pieces)


def parse_xml(content: bytes) -> Element:
    parser = DefusedExpatParser()
    builder = _TreeBuilder(parser)
    parser.setContentHandler(builder)
    try:
        parser.parse(io.BytesIO(content))
    except SAXParseException as error:
        raise XmlError(_explain(error, builder), error.getLineNumber() or 1) from None
    except DefusedXmlException:
        raise XmlError("entities and references to other files are not allowed", builder.line) from None
    except (LookupError, ValueError) as error:
        raise XmlError(f"the declared encoding cannot be read ({error}); save the file as UTF-8", 1) from None
    return builder.document.children[0]


def _explain(error: SAXParseException, builder: _TreeBuilder) -> str:
    problem, inside = error.getMessage(), builder.innermost
    if problem in ("mismatched tag", "no element found") and inside is not builder.document:
        problem = f"<{inside.tag}> from line {inside.line} is not closed"
    elif "invalid token" in problem:
        problem = (
            "look for a bare & or <, curly quotes, a non-breaking space, -- inside a comment, "
            "or text in another encoding than the declared one (by default UTF-8)"
        )
    return f"not well-formed XML at column {(error.getColumnNumber() or 0) + 1}: {problem}"
