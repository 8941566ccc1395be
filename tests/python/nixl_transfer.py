"""The transfer, through NIXL's UCX backend."""

import transfer
from nixl import nixl_agent, nixl_agent_config


class Engine:
    def __init__(self, host, address, length):
        self.agent = nixl_agent(host, nixl_agent_config(backends=["UCX"]))
        self.agent.register_memory([(address, length, 0, "")], "DRAM")

    def describe(self):
        return self.agent.get_agent_metadata()

    def connect(self, description):
        self.peer = self.agent.add_remote_agent(description)

    def move(self, operation, local, remote, length):
        ranges = [
            self.agent.get_xfer_descs([(start, length, 0)], "DRAM")
            for start in (local, remote)
        ]
        request = self.agent.initialize_xfer(operation, *ranges, self.peer)
        state = self.agent.transfer(request)
        while state == "PROC":
            state = self.agent.check_xfer_state(request)
        assert state == "DONE", state


transfer.run(Engine)
