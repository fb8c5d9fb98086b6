"""The body of a response as a server sends it, after the app's own middleware may have compressed it."""

import zlib
from collections.abc import Mapping

from onetree.tracing.a2a_wire.responses import MAX_BODY

_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32


class ResponseBody:
    def __init__(self, headers: Mapping[str, str]) -> None:
        """The names of the headers are in lower case."""
        encoding = headers.get("content-encoding", "identity").lower()
        self.is_readable = encoding in ("identity", "gzip", "deflate")
        self._decompressor = None
        if encoding in ("gzip", "deflate"):
            self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._length = headers.get("content-length")
        self._size = 0

    @property
    def is_whole(self) -> bool:
        """With the last byte the caller has its answer. A WSGI app says that it is done only after that."""
        return str(self._size) == self._length

    def decode(self, piece: bytes) -> bytes:
        """Take the next piece. What comes back is of use only if the body still `is_readable`."""
        self._size += len(piece)
        if not self._decompressor or not self.is_readable:
            return piece
        try:
            decoded = self._decompressor.decompress(piece, MAX_BODY)
        except zlib.error:
            self.is_readable = False
            return piece
        self.is_readable = len(decoded) < MAX_BODY
        return decoded
