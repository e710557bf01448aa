"""What the tests of the guides share."""

import subprocess
from pathlib import Path

import psycopg

TOP = Path(__file__).resolve().parents[3]


def doc_block(page, text):
    """The one code block of a page that holds the text."""
    return subprocess.check_output([TOP / "test/tools/doc-block", page, text], text=True)


def define(*blocks, **names):
    """Runs a guide's Python blocks, and returns what they define."""
    exec("\n".join(blocks), names)
    return names


def connect(**options):
    """A connection to the server of test/tools/with-server."""
    return psycopg.connect(autocommit=True, **options)
