"""Small inputs for the analyses, and their JSON output."""

import json
from pathlib import Path

from commands import cbsum, write_records

FIXTURES = Path(__file__).parent / "fixtures"
MARKUP = "</script><script>window.ran = 1</script><img src=x onerror=window.ran=1><!-- &copy;"


def as_json(arguments):
    return json.loads(cbsum(f"{arguments} --json").succeeded().out)


def scores(found, system=0):
    """One system's score for each measure."""
    fields = found["systems"][system].items()
    return {name: result["score"] for name, result in fields if isinstance(result, dict)}


def write_lines(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_two_systems(folder, size, article="article {} ."):
    """Arguments for a test set, and for systems whose summaries start with "x" and with "y"."""
    records = (
        {"id": f"secret-{i}", "article": article.format(i), "summary": f"gist {i} ."}
        for i in range(size)
    )
    test = write_records(folder / "test.jsonl", records)
    x, y = (write_lines(folder / s, *(f"{s} {i} ." for i in range(size))) for s in "xy")
    return f"newcomer={x} veteran={y} --articles {test}"


def page_data(path):
    text = path.read_text(encoding="utf-8")
    return json.loads(text.split('id="data">')[1].split("</script>")[0])
