"""A DoQ and HTTP/3 server on aioquic that echoes each query as an empty answer.

Usage: quic_server.py PORT CERTIFICATE KEY. It prints a line for each query and handshake.
Names that start with "silent" get no answer.
"""

import asyncio
import sys

from aioquic.asyncio import QuicConnectionProtocol, serve
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import (
    HandshakeCompleted,
    ProtocolNegotiated,
    StreamDataReceived,
)


def answer(query):
    print("query", flush=True)
    if query[:2] != b"\0\0" or query[13:19] == b"silent":
        return None
    return query[:2] + bytes([query[2] | 0x80]) + query[3:]


class Echo(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http = None
        self.bodies = {}

    def quic_event_received(self, event):
        if isinstance(event, ProtocolNegotiated) and event.alpn_protocol == "h3":
            self.http = H3Connection(self._quic)
        if isinstance(event, HandshakeCompleted):
            print("resumed" if event.session_resumed else "full", flush=True)
        if self.http:
            for piece in self.http.handle_event(event):
                if isinstance(piece, DataReceived):
                    self.collect(piece.stream_id, piece.data, piece.stream_ended)
        elif isinstance(event, StreamDataReceived):
            self.collect(event.stream_id, event.data, event.end_stream)

    def collect(self, stream, data, is_whole):
        self.bodies[stream] = self.bodies.get(stream, b"") + data
        if not is_whole:
            return
        body = self.bodies.pop(stream)
        reply = answer(body if self.http else body[2:])
        if reply and self.http:
            headers = [(b":status", b"200"), (b"content-type", b"application/dns-message")]
            self.http.send_headers(stream, headers)
            self.http.send_data(stream, reply, end_stream=True)
        elif reply:
            self._quic.send_stream_data(stream, body[:2] + reply, end_stream=True)


async def main():
    configuration = QuicConfiguration(is_client=False, alpn_protocols=["doq", "h3"], idle_timeout=3)
    configuration.load_cert_chain(sys.argv[2], sys.argv[3])
    tickets = {}
    await serve(
        "127.0.0.1",
        int(sys.argv[1]),
        configuration=configuration,
        create_protocol=Echo,
        session_ticket_fetcher=lambda label: tickets.pop(label, None),
        session_ticket_handler=lambda ticket: tickets.update({ticket.ticket: ticket}),
    )
    print("ready", flush=True)
    await asyncio.Future()


asyncio.run(main())
