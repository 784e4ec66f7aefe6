"""What the sender of an e-mail wrote, through Python's ``email`` and mail-parser-reply."""

import email.policy
import re
from email.message import MIMEPart

from mailparser_reply import EmailReplyParser

from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.text.wrapping import unwrapped, with_title

# Those in which a line such as "On Monday, Ann wrote:" is recognised.
_LANGUAGES = ["en", "de", "es", "fr", "it", "nl"]
_FORWARDED = re.compile(r"\s*fwd?:", re.IGNORECASE)
_QUOTED_LINE = re.compile(r"^[ \t]*>.*\n?", re.MULTILINE)
_OVERLONG = re.compile(r"(.{1000}.{0,99}?\w) (?=[a-z])")
_GREETING = re.compile(r"\A.{1,40},\n+")
# After a sentence: a line such as "Talk soon," or "--", and then one as short as a name.
_SIGNATURE = re.compile(
    r"(?<=[^,\n])\n+(?:--|[^\W\d_a-z].{1,24},|Regards|Thanks!?|Cheers|Best)"
    r"(?:\n+(?:\S+ ){0,4}\S*[^,:\s](?=\n|\Z)|\Z)"
)


def read(file: File) -> str:
    """The newest message, or all that is forwarded, without its greeting and signature."""
    with file.seekable() as source:
        message = email.message_from_binary_file(source, policy=email.policy.default)
    text = _body(message, file)
    if len(text) > file.limit:
        raise too_large(file.place, file.limit)
    # The parser's time is quadratic in the length of a line, and of a run of blank ones.
    text = _OVERLONG.sub("\\1\n", re.sub(r"\n\s*\n", "\n\n", text))
    replies = EmailReplyParser(languages=_LANGUAGES).read(text).replies
    own = [x for reply in replies if (x := _letter(reply.full_body))]
    subject = message["subject"] or ""
    return with_title(subject, "\n\n".join(own if _FORWARDED.match(subject) else own[:1]))


def _body(message: MIMEPart, file: File) -> str:
    part = message.get_body(("plain", "html"))
    if part is None:
        return ""
    text: str = part.get_content() if part.get_content_charset() else _undeclared(part, file)
    if part.get_content_subtype() == "plain":
        return text
    # trafilatura takes half a second to load.
    from fairseq_cbsum.io.documents import html, paragraphs

    is_saved_page = file.suffix in (".mht", ".mhtml")
    return (html.main_text if is_saved_page else paragraphs.paragraphs)(text)


def _undeclared(part: MIMEPart, file: File) -> str:
    """The standard says ASCII for a part that names no charset, but programs write UTF-8."""
    return bytes(part.get_payload(decode=True)).decode(file.options.encoding or "utf-8")


def _letter(text: str) -> str:
    """The library's own rule would cut a mail at any line that starts with "Thanks,"."""
    letter = _GREETING.sub("", unwrapped(_QUOTED_LINE.sub("", text)))
    return _SIGNATURE.split(letter, maxsplit=1)[0].strip()
