-- A client for `relive serve`, in one file, for Lua 5.3 or later. docs/protocol.md describes the messages.
--
--   local client = require("relive").connect{port = 9999}
--   local action = client:reset(observation)
--   action = client:step(observation, reward, terminated, truncated)   -- nil after an ending
--
-- Observations and actions are flat lists of numbers: every array of the space, one after the other.
-- Discrete values count from 0. Options: host, port, token, repeat_frames, reconnect_seconds, transport.
-- Inside an emulator, pass transport = relive.mame_transport() or relive.bizhawk_transport().

local relive = {}

local HELLO, WELCOME, FRAME, ACTION, ENDED, ERROR = 1, 2, 3, 4, 5, 6
local FIRST, TERMINATED, TRUNCATED, EXPERT = 1, 2, 4, 8
local FORMATS = {
  float32 = "f", float64 = "d",
  int8 = "i1", int16 = "i2", int32 = "i4", int64 = "i8",
  uint8 = "I1", uint16 = "I2", uint32 = "I4", uint64 = "I8",
}

-- A transport has `sleep(seconds)` and `open(host, port)`, which returns nil or a link with three functions:
-- `send(bytes)` returns true or nil, `receive(count)` returns exactly that many bytes or nil, and `close()`.
function relive.luasocket_transport()
  local socket = require("socket")
  local function open(host, port)
    local tcp = socket.connect(host, port)
    if not tcp then return nil end
    tcp:setoption("tcp-nodelay", true)
    tcp:settimeout(120)
    return {
      send = function(bytes) return tcp:send(bytes) end,
      receive = function(count) return (tcp:receive(count)) end,
      close = function() tcp:close() end,
    }
  end
  return {open = open, sleep = socket.sleep}
end

-- MAME's sockets are files whose reads return at once, with nothing both while waiting and after a hang-up.
-- Its scripts cannot sleep either, so this polls, and the machine stands still until the reply is there.
function relive.mame_transport(timeout_seconds)
  local function now() return emu.osd_ticks() / emu.osd_ticks_per_second() end

  local function sleep(seconds)
    local deadline = now() + seconds
    repeat until now() >= deadline
  end

  local function connect(host, port)
    local file = emu.file("rw")  -- With "c" among the flags, MAME would listen instead.
    local problem = file:open(("socket.%s:%d"):format(host, port))
    return not problem and file or nil
  end

  local function open(host, port)
    local file = connect(host, port)
    if not file then return nil end

    -- A server that was killed is as silent as a busy one, but its port is closed.
    local function is_listening()
      local spare = connect(host, port)
      if spare then spare:close() end
      return spare ~= nil
    end

    local function receive(count)
      local bytes, deadline, check_due = "", now() + (timeout_seconds or 120), now() + 1
      while true do
        bytes = bytes .. file:read(count - #bytes)
        if #bytes == count then return bytes end
        if now() >= check_due then
          if now() >= deadline or not is_listening() then return nil end
          check_due = now() + 1
        end
      end
    end

    return {
      send = function(bytes) return file:write(bytes) == #bytes or nil end,
      receive = receive,
      close = function() file:close() end,
    }
  end
  return {open = open, sleep = sleep}
end

-- BizHawk's one socket carries whole strings of text, so a message's type and body travel as hexadecimal digits.
-- The socket exists only if BizHawk was started with --socket_ip and --socket_port.
function relive.bizhawk_transport(timeout_seconds)
  local function to_hex(char) return ("%02x"):format(char:byte()) end
  local function from_hex(digits) return string.char(tonumber(digits, 16)) end

  local function open(host, port)
    if not comm.socketServerGetPort() then
      error(("relive: start BizHawk with --socket_ip=%s --socket_port=%d"):format(host, port), 0)
    end
    -- Setting either part of the address replaces the connection, and raises an error if nothing listens there.
    local is_connected = pcall(comm.socketServerSetPort, port)
    if comm.socketServerGetIp() ~= host then is_connected = pcall(comm.socketServerSetIp, host) end
    if not is_connected then return nil end
    comm.socketServerSetTimeout(math.ceil(1000 * (timeout_seconds or 120)))

    local unread = ""
    local function receive(count)
      if unread == "" then
        local text = comm.socketServerResponse()
        if text == "" then return nil end
        unread = string.pack("<s4", (text:gsub("%x%x", from_hex)))
      end
      local bytes = unread:sub(1, count)
      unread = unread:sub(count + 1)
      return bytes
    end

    return {
      -- BizHawk puts a length of its own in place of the first four bytes.
      send = function(bytes) return comm.socketServerSend((bytes:sub(5):gsub(".", to_hex))) > 0 or nil end,
      receive = receive,
      close = function() end,  -- Scripts cannot close it.
    }
  end
  return {open = open, sleep = function(seconds) client.sleep(math.ceil(1000 * seconds)) end}
end

local function quoted(text)
  return '"' .. text:gsub('[%c"\\]', function(char) return ("\\u%04x"):format(char:byte()) end) .. '"'
end

-- Returns the format of each number. The protocol fixes the order of the keys, so patterns can read them.
local function formats_in(json)
  local formats = {}
  for dtype, count in json:gmatch('"dtype":"(%w+)","count":(%d+)') do
    local format = "<" .. (FORMATS[dtype] or error("relive: Lua cannot pack " .. dtype, 0))
    for _ = 1, tonumber(count) do formats[#formats + 1] = format end
  end
  return formats
end

local function packed(formats, values, name)
  if #values ~= #formats then
    error(("relive: the %s has %d numbers, and the server expects %d"):format(name, #values, #formats), 0)
  end
  local parts = {}
  for index, format in ipairs(formats) do parts[index] = string.pack(format, values[index]) end
  return table.concat(parts)
end

local Client = {}
Client.__index = Client

function relive.connect(options)
  options = options or {}
  local client = setmetatable({
    host = options.host or "127.0.0.1",
    port = options.port or 9999,
    token = options.token or os.getenv("RELIVE_TOKEN"),
    repeat_frames = options.repeat_frames or 1,
    reconnect_seconds = options.reconnect_seconds or 60,
    transport = options.transport or relive.luasocket_transport(),
  }, Client)
  client:retrying(function() return true end)
  return client
end

function Client:reset(observation, expert)
  return self:send_frame(FIRST, 0, observation, expert)
end

function Client:step(observation, reward, terminated, truncated, expert)
  if not self.action then error("relive: no episode is running; call reset first", 2) end
  local flags = (terminated and TERMINATED or 0) | (truncated and TRUNCATED or 0)
  self.held, self.reward = self.held + 1, self.reward + reward
  if flags == 0 and self.held < self.repeat_frames then return self.action end
  return self:send_frame(flags, self.reward, observation, expert)
end

function Client:close()
  if self.link then self.link.close() end
  self.link = nil
end

function Client:send_frame(flags, reward, observation, expert)
  local arrays = packed(self.observation_formats, observation, "observation")
  if expert then arrays = arrays .. packed(self.action_formats, expert, "expert action") end
  self.action, self.held, self.reward = nil, 0, 0
  self:retrying(function(is_new)
    -- A new connection never saw the episode, so it starts one with the observation at hand.
    if is_new and flags & (TERMINATED | TRUNCATED) ~= 0 then return true end
    local header = string.pack("<I1f", (is_new and FIRST or flags) | (expert and EXPERT or 0), reward)
    local kind, body = self:ask(FRAME, header .. arrays)
    if kind == ACTION then
      local position = 1
      self.action = {}
      for index, format in ipairs(self.action_formats) do
        self.action[index], position = string.unpack(format, body, position)
      end
    end
    return kind == ACTION or kind == ENDED
  end)
  return self.action
end

function Client:retrying(exchange)
  local waited, pause = 0, 0.05
  while true do
    local is_new = not self.link
    if (not is_new or self:greet()) and exchange(is_new) then return end
    self:close()
    if waited >= self.reconnect_seconds then
      error(("relive: no server answers at %s:%d"):format(self.host, self.port), 0)
    end
    self.transport.sleep(pause)
    waited, pause = waited + pause, math.min(2 * pause, 2)
  end
end

function Client:greet()
  self.link = self.transport.open(self.host, self.port)
  if not self.link then return false end
  local kind, body = self:ask(HELLO, '{"protocol":1,"token":' .. (self.token and quoted(self.token) or "null") .. "}")
  if kind ~= WELCOME then return false end
  local observation, action = body:match('^(.*)"action":%[(.*)$')
  self.observation_formats, self.action_formats = formats_in(observation), formats_in(action)
  return true
end

-- Returns the reply's type and body, or nil if it is worth trying again.
function Client:ask(kind, body)
  local header = self.link.send(string.pack("<I4I1", #body + 1, kind) .. body) and self.link.receive(5)
  if not header then return nil end
  local length, reply_kind = string.unpack("<I4I1", header)
  local reply = length > 1 and self.link.receive(length - 1) or (length == 1 and "")
  if not reply then return nil end
  if reply_kind ~= ERROR then return reply_kind, reply end
  if reply:find('"retry":true}$') then return nil end
  self:close()
  error("relive: " .. (reply:match('"error":"(.*)","retry"') or reply), 0)
end

return relive
