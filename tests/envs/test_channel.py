import multiprocessing
import threading

import numpy as np
import pytest

from relive.envs.workers.channel import Channel


def test_messages_arrive_whole_and_in_order_whatever_their_size():
    sender, receiver = map(Channel, multiprocessing.Pipe())
    assert not receiver.wait(0)
    messages = [np.random.default_rng(size).bytes(size) for size in (3, 0, 1, 1_000_000, 2**16 - 8, 5)]

    def send_all():
        for message in messages:
            sender.send(message)
        sender.close()

    thread = threading.Thread(target=send_all)
    thread.start()
    assert receiver.wait(30)
    assert [receiver.receive() for _ in messages] == messages
    with pytest.raises(EOFError):
        receiver.receive()
    thread.join()
    receiver.close()
