"""A Dask preload that keeps one broken TLS connection from closing a process's other ones.

Python's `ssl` can leave a failed write in the thread's OpenSSL error queue, and then reports it for
whichever connection next waits for data (CPython issue 148594). A scheduler so drops sound workers.
"""

import ssl
from contextlib import suppress

from tornado.iostream import IOStream, SSLIOStream

_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _close_and_clear_errors(stream: SSLIOStream) -> None:
    with suppress(ssl.SSLError):
        _CONTEXT.set_ciphers("")  # `ssl` has no call to empty the queue, but this failure does
    IOStream.close_fd(stream)


SSLIOStream.close_fd = _close_and_clear_errors  # type: ignore[assignment]
