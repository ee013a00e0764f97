"""Bodies of requests and responses."""

import asyncio
from typing import Any

import orjson
from aiohttp import web

from daypart.stream.http.budget import BODY_COPY_COUNT, RESERVATION, estimate_parsed_bytes

UPLOAD_TIMEOUT_SECONDS = 10.0
_MIN_UPLOAD_BYTES_PER_SECOND = 256 << 10  # received bytes extend the timeout at this rate


def build_json_response(body: Any, status: int = 200) -> web.Response:
    """Serialize `body` as a JSON response with `status`."""
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


async def read_body(request: web.Request, limit: int) -> bytes:
    """Read the decompressed body, and reserve memory for it until the request ends.

    Raise HTTP 413 if it exceeds `limit` bytes, HTTP 408 if it is too slow, or `OverloadError`.
    """
    if (request.content_length or 0) > limit:
        raise build_size_error(limit)
    stream, reservation = request.content, request[RESERVATION]
    loop = asyncio.get_running_loop()
    deadline = loop.time() + UPLOAD_TIMEOUT_SECONDS
    chunks, byte_count = list[bytes](), 0
    try:
        while not stream.at_eof():
            if chunks:
                await asyncio.sleep(0)  # decompression alone never yields to the event loop
            if not (chunk := stream.read_nowait()):
                async with asyncio.timeout_at(min(deadline, loop.time() + UPLOAD_TIMEOUT_SECONDS)):
                    chunk = await stream.readany()
            chunks.append(chunk)
            byte_count += len(chunk)
            deadline += len(chunk) / _MIN_UPLOAD_BYTES_PER_SECOND
            if byte_count > limit:
                raise build_size_error(limit)
            reservation.resize(BODY_COPY_COUNT * byte_count)
        body = b"".join(chunks)
    except TimeoutError:
        raise web.HTTPRequestTimeout(reason="the body arrived too slowly") from None
    finally:
        chunks.clear()  # a traceback keeps this frame until the next garbage collection
    reservation.resize(estimate_parsed_bytes(body))
    return body


def build_size_error(limit: int) -> web.HTTPException:
    """Build the HTTP 413 for a body or a message of more than `limit` bytes."""
    return web.HTTPRequestEntityTooLarge(limit, 0, reason=f"over the limit of {limit:,} bytes")
