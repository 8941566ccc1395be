"""The transfer, through Mooncake's engine with no metadata server."""

import transfer
from mooncake.engine import TransferEngine


class Engine:
    def __init__(self, host, address, length):
        self.host = host
        self.engine = TransferEngine()
        assert self.engine.initialize(host, "P2PHANDSHAKE", "rdma", "") == 0
        assert self.engine.register_memory(address, length) == 0

    def describe(self):
        return f"{self.host}:{self.engine.get_rpc_port()}"

    def connect(self, description):
        self.peer = description

    def move(self, operation, local, remote, length):
        call = getattr(self.engine, f"transfer_sync_{operation.lower()}")
        assert call(self.peer, local, remote, length) == 0


transfer.run(Engine)
