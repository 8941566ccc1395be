"""A client writes one half of a server's buffer and reads the other. Both check every byte.

A program that uses it takes its own address, and as the client the server's too.
"""

import ctypes
import os
import random
import sys
from multiprocessing.connection import Client, Listener

PORT = 18515
HALF = 4 << 20


def run(engine_class):
    """The engine registers a buffer, describes it to the peer, and moves ranges of it."""
    own, *server = sys.argv[1:]
    written, read = (random.Random(seed).randbytes(HALF) for seed in (1, 2))
    start = written + bytes(HALF) if server else bytes(HALF) + read
    buffer = ctypes.create_string_buffer(start, 2 * HALF)
    address = ctypes.addressof(buffer)
    engine = engine_class(own, address, len(buffer))

    if server:
        peer = Client((server[0], PORT))
        description, remote = peer.recv()
        engine.connect(description)
        engine.move("WRITE", address, remote, HALF)
        engine.move("READ", address + HALF, remote + HALF, HALF)
        peer.send("moved")
        peer.recv()
    else:
        peer = Listener((own, PORT)).accept()
        peer.send((engine.describe(), address))
        peer.recv()
        peer.send("done")

    assert buffer.raw == written + read, "the bytes are wrong"
    print("verified", flush=True)
    # These libraries can crash in their exit handlers, with or without a device.
    os._exit(0)
