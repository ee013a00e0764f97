"""The baseline for HTTP: the worker's server and event loop, sending each body back."""

import os

import uvloop
from aiohttp import web


async def echo_body(request: web.Request) -> web.Response:
    return web.Response(body=await request.read(), content_type="application/json")


if __name__ == "__main__":
    host, port = os.environ["DAYPART_HTTP"].split(":")
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", echo_body)
    web.run_app(app, host=host, port=int(port), access_log=None, loop=uvloop.new_event_loop())
