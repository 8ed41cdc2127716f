import re
import struct
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.remote.protocol import Parser, ProtocolError
from relive.remote.server.streams import Streams
from tests.remote.helpers import ACTION, ENDED, FIRST, TERMINATED, WELCOME, RawClient, frame, message, serving

NESTED = spaces.Dict(cell=spaces.Discrete(5), speed=spaces.Box(-1, 1, (2,)))


def messages_in(chunks, limit=64):
    parser, found = Parser(limit), []
    for chunk in chunks:
        parser.unread += chunk
        found += iter(parser.take, None)
        assert len(parser.unread) < limit + 4
    return found


@given(st.lists(st.tuples(st.integers(0, 255), st.binary(max_size=63))), st.data())
def test_messages_come_whole_however_the_stream_is_split(sent, data):
    stream = b"".join(message(*each) for each in sent)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    assert messages_in(stream[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)) == sent


@given(st.lists(st.binary(max_size=9) | st.integers(0, 70).map(lambda length: struct.pack("<I", length))))
@settings(max_examples=500)
def test_noise_is_parsed_exactly_or_refused(chunks):
    try:
        found = messages_in(chunks)
    except ProtocolError:
        return
    assert b"".join(chunks).startswith(b"".join(message(*each) for each in found))


class Idle:
    accepts_advice = True

    def act(self, obs, ids):
        assert np.isfinite(obs["speed"]).all()
        return np.zeros(len(ids), np.int64)

    def takes_advice(self, count):
        return np.ones(count, bool)

    def finish(self, _):
        pass

    forget = finish


_numbers, _choices = st.floats(width=32), st.integers(-1, 5)
_frames = st.builds(
    lambda head, tail: struct.pack("<Bfqff", *head) + tail,
    st.tuples(st.integers(0, 16), _numbers, _choices, _numbers, _numbers),
    st.just(b"") | _choices.map(lambda choice: struct.pack("<q", choice)),
)


@given(st.lists(st.dictionaries(st.integers(0, 2), _frames | st.binary(max_size=30))))
@settings(max_examples=300)
def test_no_frame_puts_a_bad_value_into_a_step(turns):
    delivered = []
    streams = Streams((NESTED, spaces.Discrete(3)), 3, Idle(), lambda block: delivered.append(block.steps))
    for turn in [dict.fromkeys(range(3), b"\x01" + bytes(20)), *turns]:
        for stream, body in list(turn.items()):
            try:
                streams.check(stream, body)
            except ProtocolError:
                del turn[stream]
                streams.cut(stream)
        for stream, reply in zip(turn, streams.answer(list(turn), list(turn.values())) if turn else (), strict=True):
            streams.cut(stream) if isinstance(reply, ProtocolError) else None
    for steps in delivered:
        assert np.isfinite(steps.reward).all()
        assert np.isfinite(steps.next_obs["speed"]).all()
        assert set(steps.next_obs["cell"]) <= set(range(5))
        assert set(steps.action) <= {0, 1, 2}


def test_a_20_kb_frame_a_byte_at_a_time_and_two_frames_in_one_read(tmp_path):
    obs = np.random.default_rng(0).random((3, 5_000), np.float32)
    options = {"server__observation_space__shape": [5_000], "replay__n_step": 1}
    with serving(tmp_path, **options) as served, RawClient(served.port) as client:
        for byte in frame(FIRST, obs[0]):
            client.send(bytes([byte]))
        client.send(frame(0, obs[1], 1.0) + frame(TERMINATED, obs[2], 2.0))
        assert [client.read()[0] for _ in range(3)] == [ACTION, ACTION, ENDED]
    rows = served.rows()
    assert (rows.obs == obs[:2]).all()
    assert (rows.next_obs == obs[1:]).all()
    assert (rows.reward.tolist(), rows.discount.tolist()) == ([1, 2], [0.5, 0])


def test_the_conversation_in_the_docs_is_real(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text("utf-8")
    lines = re.findall(r"(?m)^([<>]) ((?:[0-9a-f]{2} +)+)(\{.*\})?", page)
    assert [way for way, *_ in lines] == [">", "<"] * 5
    with serving(tmp_path, agent__expert_ratio=1) as served, RawClient(served.port, hello=None) as client:
        for way, digits, text in lines:
            content = bytes.fromhex(digits) + text.encode()
            if way == ">":
                client.send(content)
            else:
                assert client.stream.read(len(content)) == content


def test_nested_spaces_arrive_as_they_were_sent(tmp_path):
    screen, keys = {"type": "box", "shape": [6, 5, 3], "dtype": "uint8"}, {"type": "multi_binary", "n": 2}
    actions = {"button": {"type": "discrete", "n": 2}, "spin": {"type": "box", "shape": [2], "low": -1, "high": 1}}
    config = {
        "server__observation_space": {"type": "dict", "spaces": {"screen": screen, "keys": keys}},
        "server__action_space": {"type": "dict", "spaces": actions},
    }
    pictures = np.random.default_rng(0).integers(256, size=(2, 6, 5, 3), dtype=np.uint8)
    with serving(tmp_path, "hybrid_dqn", **config) as served, served.client() as client:
        with RawClient(served.port) as raw:
            assert raw.welcome[0] == WELCOME
        with pytest.raises(ValueError, match=r"obs\['screen'\]: the server expects uint8 \[6, 5, 3\]"):
            client.reset({"screen": pictures[0] / 2, "keys": [0, 1]})
        action = client.reset({"screen": pictures[0], "keys": [0, 1]})
        assert client.step({"screen": pictures[1], "keys": [True, False]}, 1.0, True) is None
    rows = served.rows()
    assert (rows.obs["screen"][0] == pictures[0]).all()
    assert rows.next_obs["keys"].tolist() == [[1, 0]]
    assert rows.action["button"] == [action["button"]]
    assert (rows.action["spin"][0] == action["spin"]).all()
