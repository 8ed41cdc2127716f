-- Atari's Pong of 1972 in MAME. It has no processor, and so needs no ROM. The agent plays the left paddle.
--
--   mame pong -video none -sound none -nothrottle -skip_gameinfo -autoboot_script examples/mame/pong.lua
--
-- An action is 0 to stay, 1 to go up or 2 to go down. It prints the points, the agent's first, and the balls it returned.
-- In the environment, PORT names the server's port or "random", and GAMES says after how many MAME exits.

local folder = debug.getinfo(1, "S").source:match("^@(.*[/\\])") or ""
package.path = folder .. "../arcade/?.lua;" .. package.path
local relive = require("relive")

local machine = manager.machine
local MOVES = {[0] = 0, -4, 4}
local OPPONENT_SPEED, OPPONENT_AIM = 1.5, 5  -- It hits the ball off centre, so that rallies do not go on for ever.
local SERVE_SPEED = 8  -- It is quick until the agent has hit the ball, so that no point comes for free.
local NEAR_PADDLE = 150  -- A column between the agent's paddle and the net.
local TOP, BOTTOM = 18, 218  -- The lines of the screen between which a paddle's centre can be.

-- The state -----------------------------------------------------------------------------------------------------------

-- Pong has no memory, so this reads its counter chips as MAME saves them. For a game that has a processor, use
-- machine.devices[":maincpu"].spaces["program"]:read_u8(address) instead.
local function chip(name)
  local index = assert(machine.devices[":maincpu"].items["0/" .. name], "Pong has no part " .. name)
  local item = emu.item(index)
  return function() return item:read(0) end
end

local function wire(name) return chip(name .. ".Q.net.m_cur_Q") end

local x_low, x_middle, x_high = chip("ic_g7.m_cnt"), chip("ic_h7.m_cnt"), wire("ic_g6b")
local y_low, y_high = chip("ic_b3.m_cnt"), chip("ic_a3.m_cnt")
local left_ones, left_tens = chip("ic_c7.m_cnt"), wire("ic_c8a")
local right_ones, right_tens = chip("ic_d7.m_cnt"), wire("ic_c8b")
local served, attract_mode = wire("ic_b5b_serve"), wire("attract")

-- Returns the ball's column and line on the screen. The counters run the other way.
local function ball()
  return 511 - (256 * x_high() + 16 * x_middle() + x_low()), 253 - (16 * y_high() + y_low())
end

local function points()
  return 10 * left_tens() + left_ones(), 10 * right_tens() + right_ones()
end

-- The inputs ----------------------------------------------------------------------------------------------------------

local coin = machine.ioport.ports[":IN0"].fields["Coin 1"]
local left_knob = machine.ioport.ports[":PADDLE0"].fields["Paddle"]
local right_knob = machine.ioport.ports[":PADDLE1"].fields["Paddle 2"]

-- The line of a paddle's centre with its knob at 48, 64, ..., 224, as measured on the screen.
local LINES = {219, 187, 162, 140, 121, 102, 87, 71, 55, 39, 27, 17}

local function clamp(value, lowest, highest) return math.max(lowest, math.min(highest, value)) end

-- Moves a paddle's centre to a line, or as near as it goes, and returns where it is.
local function turn(knob, line)
  line = clamp(line, TOP, BOTTOM)
  local index = 1
  while LINES[index + 1] > line do index = index + 1 end
  local fraction = (LINES[index] - line) / (LINES[index] - LINES[index + 1])
  knob:set_value(math.floor(32 + 16 * (index + fraction) + 0.5))
  return line
end

-- The game ------------------------------------------------------------------------------------------------------------

-- MAME also calls the script when it only draws the same frame again.
local function next_frame()
  local screen = machine.screens[":screen"]
  local current = screen:frame_number()
  repeat coroutine.yield() until screen:frame_number() ~= current
end

local function insert_coin()
  for frame = 1, 10 do
    coin:set_value(frame <= 5 and 1 or 0)
    next_frame()
  end
end

local function play_game(player)
  insert_coin()
  local paddle, opponent = turn(left_knob, 120), turn(right_knob, 120)
  local x, y = ball()
  local climb, lead, frames, returns = 0, 0, 0, 0
  local is_coming, opponent_speed = false, SERVE_SPEED

  local function observe()
    return {served(), served() * x / 400, clamp((y - paddle) / 16, -2, 2), climb / 3, paddle / 240}
  end

  local action = player:reset(observe())
  repeat
    local last_x, last_y, last_lead, last_gap = x, y, lead, math.abs(y - paddle)
    paddle = turn(left_knob, paddle + MOVES[action[1]])
    opponent = turn(right_knob, opponent + clamp(y + OPPONENT_AIM - opponent, -opponent_speed, opponent_speed))
    next_frame()

    local won, lost = points()
    x, y = ball()
    climb, lead, frames = clamp(last_y - y, -3, 3), won - lost, frames + 1
    local has_hit = is_coming and served() == 1 and x > last_x and x < NEAR_PADDLE
    is_coming = served() == 1 and x < last_x and last_x - x < 10 or (is_coming and x == last_x)
    if has_hit then returns, opponent_speed = returns + 1, OPPONENT_SPEED end
    if served() == 0 then opponent_speed = SERVE_SPEED end
    if has_hit or lead ~= last_lead then
      print(("frame %d: points %d:%d, returns %d"):format(frames, won, lost, returns))
      io.stdout:flush()
    end

    -- Points are hundreds of frames apart and the machine is slow, so coming nearer to the ball pays too.
    local reward = (lead - last_lead) + 0.05 * (last_gap - math.abs(y - paddle))
    local is_over = attract_mode() == 1
    action = player:step(observe(), reward, is_over)
  until is_over
end

local function main()
  local function random_action() return {math.random(0, 2)} end
  local port = os.getenv("PORT")
  local player = port == "random" and {reset = random_action, step = random_action}
    or relive.connect{port = tonumber(port), transport = relive.mame_transport()}
  for _ = 1, tonumber(os.getenv("GAMES")) or math.maxinteger do play_game(player) end
end

-- MAME calls a script after each frame. As a coroutine, the script can be written as a loop all the same.
local script = coroutine.create(main)
emu.register_frame_done(function()
  if coroutine.status(script) == "dead" then return machine:exit() end
  local is_fine, problem = coroutine.resume(script)
  if not is_fine then emu.print_error(tostring(problem)) end
end)
