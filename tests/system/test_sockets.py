import os
import socket

import pytest

from branchworker.system.sockets import socket_address


@pytest.mark.usefixtures("either_system")
def test_a_socket_in_a_deep_directory_is_reached(tmp_path):
    (deep := tmp_path / ("d" * 200)).mkdir()
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        with socket_address(deep / "control") as address:
            server.bind(address)
        server.listen()
        with socket_address(deep / "control") as address:
            client.connect(address)
    assert (deep / "control").is_socket() and not os.path.lexists(os.path.dirname(address))
