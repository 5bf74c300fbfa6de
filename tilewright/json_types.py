"""Types and limits of the HTTP API. They are separate from the client, which is slow to import."""

from typing import Any

type Json = dict[str, Any]

MAX_PAGE_SIZE = 1000
