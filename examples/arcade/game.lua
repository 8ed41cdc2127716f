-- Rim Guard: raiders climb a tube, and you spin round its rim to shoot them.
--
--   lua5.4 game.lua [PORT|random] [GAMES] [SEED]
--
-- An action is a button (0 none, 1 fire, 2 zap) and a spinner in [-1, 1]. A shot hits a raider that is in line.
-- The zapper hits anywhere, once a game. A raider that reaches the rim takes one of three lives.

package.path = (arg[0]:match("^(.*[/\\])") or "") .. "?.lua;" .. package.path

local FIRE, ZAP = 1, 2
local TURN, AIM, CLIMB, MAX_FRAMES = 0.3, 0.1, 0.125, 100

local function new_raider(game)
  game.offset, game.height = 2 * math.random() - 1, 0
end

local function observe(game)
  return {game.offset, game.height, game.zaps, game.lives / 3}
end

-- Returns the points of this frame.
local function advance(game, button, spinner)
  game.offset = (game.offset - TURN * spinner + 1) % 2 - 1
  local zaps = button == ZAP and game.zaps > 0
  if zaps or (button == FIRE and math.abs(game.offset) < AIM) then
    game.zaps = zaps and 0 or game.zaps
    new_raider(game)
    return 1
  end
  game.height = game.height + CLIMB
  if game.height >= 1 then
    game.lives = game.lives - 1
    new_raider(game)
  end
  return button == FIRE and -0.1 or 0
end

local function random_action()
  return {math.random(0, 2), 2 * math.random() - 1}
end

local player = arg[1] == "random" and {reset = random_action, step = random_action, close = function() end}
  or require("relive").connect{port = tonumber(arg[1])}
if arg[3] then math.randomseed(tonumber(arg[3])) end

for _ = 1, tonumber(arg[2]) or math.maxinteger do
  local game, score = {zaps = 1, lives = 3}, 0
  new_raider(game)
  local action = player:reset(observe(game))
  for frame = 1, MAX_FRAMES do
    local points = advance(game, action[1], action[2])
    score = score + points
    action = player:step(observe(game), points, game.lives == 0, frame == MAX_FRAMES)
    if game.lives == 0 then break end
  end
  print(("%.1f"):format(score))
end
player:close()
