"""Sends one query over DoQ or HTTP/3 with aioquic, trusting ca.pem, and prints the reply in hex.

Usage: quic_client.py doq|h3 PORT QUERY_IN_HEX
"""

import asyncio
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived
from aioquic.quic.configuration import QuicConfiguration


class Http3(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http = H3Connection(self._quic)
        self.body = b""
        self.done = asyncio.Event()

    def quic_event_received(self, event):
        for part in self.http.handle_event(event):
            if isinstance(part, DataReceived):
                self.body += part.data
            if part.stream_ended:
                self.done.set()

    async def ask(self, query):
        stream = self._quic.get_next_available_stream_id()
        headers = [
            (b":method", b"POST"),
            (b":scheme", b"https"),
            (b":authority", b"localhost"),
            (b":path", b"/dns-query"),
            (b"content-type", b"application/dns-message"),
        ]
        self.http.send_headers(stream, headers)
        self.http.send_data(stream, query, end_stream=True)
        self.transmit()
        await self.done.wait()
        return self.body


class Doq(QuicConnectionProtocol):
    async def ask(self, query):
        reader, writer = await self.create_stream()
        writer.write(len(query).to_bytes(2, "big") + query)
        writer.write_eof()
        return (await reader.read())[2:]


async def main(protocol, port, query):
    config = QuicConfiguration(alpn_protocols=[protocol], server_name="localhost")
    config.load_verify_locations("ca.pem")
    kind = Doq if protocol == "doq" else Http3
    async with connect(
        "127.0.0.1", int(port), configuration=config, create_protocol=kind
    ) as client:
        print((await client.ask(bytes.fromhex(query))).hex(), end="")


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 20))
