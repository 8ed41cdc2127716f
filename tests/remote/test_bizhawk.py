"""The text framing, and the Lua transport that needs it. BizHawk itself is not run."""

import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.remote.protocol import MAX_HELLO_BYTES, ProtocolError, TextParser, is_text
from tests.remote.helpers import ERROR, HELLO, serving
from tests.remote.test_lua import lua
from tests.remote.test_lua import pytestmark as needs_lua

# Behaves as the `comm` library of BizHawk does: one socket, open before the script runs, that carries only UTF-8.
STAND_IN = """
local socket, host, port, tcp = require("socket"), "127.0.0.1", %d
local function connect() tcp = assert(socket.connect(host, port)) end
client = {sleep = function(milliseconds) socket.sleep(milliseconds / 1000) end}
comm = {
  socketServerGetIp = function() return host end,
  socketServerGetPort = function() return port end,
  socketServerSetIp = function(value) host = value; connect() end,
  socketServerSetPort = function(value) port = value; connect() end,
  socketServerSetTimeout = function(milliseconds) tcp:settimeout(milliseconds / 1000) end,
  socketServerSend = function(text) assert(utf8.len(text)); return tcp:send(#text .. " " .. text) or -1 end,
  socketServerResponse = function()
    local digits = ""
    repeat
      local char = tcp:receive(1)
      if not char then return "" end
      digits = digits .. char
    until char == " "
    local text = tcp:receive(tonumber(digits))
    return assert(utf8.len(text)) and text
  end,
}
connect()
local relive = require("relive")
local function join(token) return relive.connect{port = port, token = token, transport = relive.bizhawk_transport()} end
"""


def text(kind, body):
    digits = (bytes([kind]) + body).hex()
    return f"{len(digits)} {digits}".encode()


@needs_lua
def test_the_transport_plays_reconnects_and_hears_refusals(tmp_path):
    script = """
    print(select(2, pcall(join, "wrong")))
    local game = join("secret")
    assert(game:reset({-1.5, 0}, {2})[1] == 2)
    for time = 1, 5 do
      if time == 3 then tcp:close() end
      game:step({-1.5, time}, time, time == 5)
    end
    """
    with serving(tmp_path, server__token="secret", agent__expert_ratio=1, replay__n_step=1) as served:
        result = lua("-e", STAND_IN % served.port + script)
        assert result.stdout == "relive: The token is missing or wrong.\n", result.stderr
        assert result.returncode == 0, result.stderr

        with socket.create_connection(("127.0.0.1", served.port), 60) as raw:
            raw.sendall(b"5 hello")
            length, digits = raw.recv(1_000).split(b" ")
    reply = bytes.fromhex(digits.decode())
    assert (int(length), reply[0]) == (len(digits), ERROR)
    assert "hexadecimal" in json.loads(reply[1:])["error"]
    rows = served.rows()
    assert rows.obs.tolist() == [[-1.5, 0], [-1.5, 1], [-1.5, 3], [-1.5, 4]]
    assert rows.reward.tolist() == [1, 2, 4, 5]


@given(st.lists(st.tuples(st.integers(0, 255), st.binary(max_size=63))), st.integers(1, 20))
@settings(max_examples=30)
def test_text_messages_come_whole_however_the_stream_is_split(sent, size):
    stream, parser, found = b"".join(text(*each) for each in sent), TextParser(64), []
    for start in range(0, len(stream), size):
        parser.unread += stream[start : start + size]
        found += iter(parser.take, None)
    assert found == sent


@pytest.mark.parametrize("stream", [b"130 ", b"0 ", b"123456789", b"4x", b"-2 01", b"3 010", b"4 01 0", b"2 \xff\xfe"])
def test_a_bad_or_long_text_message_is_refused_at_once(stream):
    parser = TextParser(64)
    parser.unread += stream
    with pytest.raises(ProtocolError):
        parser.take()


def test_no_binary_hello_is_taken_for_text():
    assert not any(is_text(length.to_bytes(4, "little")) for length in range(MAX_HELLO_BYTES + 1))
    assert all(is_text(text(HELLO, bytes(length))) for length in (0, 14, 100, 1_000, MAX_HELLO_BYTES - 1))
