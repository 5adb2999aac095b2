"""put the guard in front of a server, so that its loops stop"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Stand between your clients and an OpenAI-compatible server, and ask again when a reply loops."
    add = parser.add_argument
    add("--upstream", required=True, metavar="URL", help="the server's base address, such as http://localhost:8080/v1")
    add("--port", type=int, default=8400, metavar="N", help="where clients connect (default: %(default)s)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    add("--hold", action="store_true", help="hold a streamed reply back until it is known to be clean")
    add("--retries", type=int, default=3, choices=range(4), help="0 only cuts a loop off (default: %(default)s)")
    add(
        "--timeout", type=float, default=600, metavar="SECONDS", help="the longest silence of the server (default: 600)"
    )
    add("--log", type=Path, metavar="FILE", help="add each request and reply to this file, which scan and cure read")


def carry_out(options: Namespace) -> int:
    import asyncio

    from ..serve.proxy import Proxy
    from ..serve.upstream import checked_base

    if not (0 <= options.port < 2**16 and options.timeout > 0):
        raise InputError("--port must be from 0 to 65535, and --timeout above 0.")
    log = options.log and options.log.expanduser()
    proxy = Proxy(checked_base(options.upstream), options.host, options.retries, options.hold, log, options.timeout)
    asyncio.run(proxy.serve(options.port))
    return 0
