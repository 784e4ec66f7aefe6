"""An e-mail, through Python's ``email``."""

import email.policy
import re
from itertools import groupby, pairwise
from typing import Any

from fairseq_cbsum.io.documents import html
from fairseq_cbsum.io.files import File, too_large
from fairseq_cbsum.text.sentences import Paragraph, joined, plain_paragraphs

_PREFIX = re.compile(r"\b(?:(re|aw|sv|antw|odp|res)|fwd?|wg|tr|rv|enc|doorst) ?:", re.IGNORECASE)
_FORWARD = re.compile(r"\W*(?:(?:begin )?forwarded message|weitergeleitete nachricht)\W*", re.I)
_ATTRIBUTION = re.compile(r"(?=.*(?:@|\d:\d\d)).*\b(?:wrote|schr\w+|écrit|escr\w+)\b.*:")
_SENDER = re.compile(r"\W*(?:From|Von|De|Da|Van) ?: ")
_HEADER = re.compile(
    r"\W*(?:From|Sent|Date|To|Cc|Subject|Von|Gesendet|An|Betreff|De|Envoyé|À|Objet) ?: |-{3}"
)
_SUBJECT = re.compile(r"(?s)(?=.*(?:@|\d:\d\d|Sent: )).*\n(?:Subject|Betreff|Objet|Asunto) ?:")
_QUOTE_MARKS = re.compile(r"^ ?(?:> ?)*>(?![\d=]) ?")


def read(file: File) -> list[Paragraph]:
    """Its subject and all of its inline parts."""
    with file.seekable() as source:
        return _message(email.message_from_binary_file(source, policy=email.policy.default), file)


def _message(message: Any, file: File) -> list[Paragraph]:
    subject, body = str(message["subject"] or ""), _body(message, file)
    if file.suffix in (".mht", ".mhtml") or not body:
        return body
    prefix = _PREFIX.search(subject)
    is_answer = "in-reply-to" in message or any(
        _is_attribution(x.text) and y.mark == "quoted mail" for x, y in pairwise(body)
    )
    is_reply = bool(prefix[1]) if prefix else is_answer
    return [Paragraph(subject, "heading"), *_with_history(body, is_reply)]


def _body(part: Any, file: File) -> list[Paragraph]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        return _message(part.get_payload(0), file)
    if kind == "multipart/related":
        return _body(part.get_body(("html", "plain")) or part.get_payload(0), file)
    if part.is_multipart():
        bodies = [_body(inner, file) for inner in part.iter_parts()]
        if kind != "multipart/alternative":
            return [paragraph for body in bodies for paragraph in body]
        # Mail programs show the last alternative, but either may be a mere stand-in.
        most = max((len(joined(body).split()) for body in bodies), default=0)
        return next((x for x in reversed(bodies) if 3 * len(joined(x).split()) >= most), [])
    if kind not in ("text/plain", "text/html") or part.is_attachment() or part.get_filename():
        return []
    text = html.decoded(part.get_payload(decode=True), part.get_content_charset(), file)
    if len(text) > file.limit:
        raise too_large(file.place, file.limit)
    if kind == "text/html":
        return html.page_paragraphs(text) if ".mht" in file.suffix else html.paragraphs(text)
    found = []
    # A mailbox file puts ">" before "From" at the start of a line.
    text = text.replace("\n>From ", "\nFrom ")
    for is_quoted, lines in groupby(text.splitlines(), lambda x: bool(_QUOTE_MARKS.match(x))):
        block = "\n".join(_QUOTE_MARKS.sub("", x) for x in lines)
        block, _, below = block.partition("\n-- \n")
        signature, _, rest = below.partition("\n\n")
        if part.get_param("format") == "flowed":
            block = block.replace(" \n", "" if part.get_param("delsp") == "yes" else " ")
        own = plain_paragraphs(block)
        own += [Paragraph(x.text, "small print") for x in plain_paragraphs(signature)]
        own += plain_paragraphs(rest)
        found += [Paragraph(x.text, "quoted mail") if is_quoted else x for x in own]
    return found


def _with_history(body: list[Paragraph], is_reply: bool) -> list[Paragraph]:
    """Only a reply quotes earlier mail: between its own lines, or below that mail's header."""
    marked, is_history = list[Paragraph](), False
    for index, (text, mark) in enumerate(body):
        near = body[max(0, index - 1) : index + 4]
        is_header = _HEADER.match(text) and sum(bool(_HEADER.match(x.text)) for x in near) > 1
        if _FORWARD.fullmatch(text) and not (marked and marked[-1].mark == "quoted mail"):
            is_reply = False
        if is_header and _SENDER.match(text) and (mark != "quoted mail" or not is_reply):
            is_history |= bool(_SUBJECT.match(joined(body[index : index + 6])[:2000]))
        if _is_attribution(text):
            is_history |= "@" in text and all(x.mark != "quoted mail" for x in near)
            mark = "quoted mail"
        if is_reply and is_history:
            mark = "quoted mail"
        elif is_header and is_history:
            mark = "small print"
        marked.append(Paragraph(text, None if mark == "quoted mail" and not is_reply else mark))
    return marked


def _is_attribution(text: str) -> bool:
    return len(text) < 250 and bool(_ATTRIBUTION.fullmatch(text))
