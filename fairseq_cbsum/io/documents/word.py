"""The body of a Word file, through mammoth."""

import zipfile

import mammoth

from fairseq_cbsum.io.documents.paragraphs import paragraphs
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import too_large

# Word writes about this many bytes of XML for one character of text.
_BYTES_A_CHARACTER = 5
_LEFT_OUT = "\n".join(
    f"p[style-name^='{style}'] => !" for style in ("toc ", "caption", "table of figures")
)


def read(file: File) -> str:
    """Its text with tracked changes accepted, without its headers, contents and comments."""
    with file.seekable() as source:
        parts, most = zipfile.ZipFile(source).infolist(), _BYTES_A_CHARACTER * file.limit
        if sum(part.file_size for part in parts if "/media/" not in part.filename) > most:
            raise too_large(file.place, most, "unpacked bytes")
        result = mammoth.convert_to_html(source, style_map=_LEFT_OUT, convert_image=lambda _: [])
    return paragraphs(result.value)
