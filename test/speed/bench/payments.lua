-- Usage: wrk -t1 -s payments.lua URL -- SECONDS SEED [KEYS]
--
-- Sends payment.json for that long, waits for every answer, and prints how many
-- there were and how many a second.  The seed decides the keys.  Each request has
-- a new one, unless KEYS says to go round the first so many.
local ffi = require('ffi')
ffi.cdef('typedef struct { long seconds, nanoseconds; } instant; int clock_gettime(int, instant *);')

local MONOTONIC = 1
local instant = ffi.new('instant')
local seconds, seed, cycle, body, start
local sent, answered, tried = 0, 0, false

local function now()
  ffi.C.clock_gettime(MONOTONIC, instant)
  return tonumber(instant.seconds) + tonumber(instant.nanoseconds) / 1e9
end

local function uuid()
  return (string.gsub('xx-x-x-x-xxx', 'x', function() return string.format('%04x', math.random(0, 0xffff)) end))
end

function init(arguments)
  seconds, seed, cycle = tonumber(arguments[1]), tonumber(arguments[2]), tonumber(arguments[3])
  body = io.open('payment.json'):read('*a')
  math.randomseed(seed)
end

function request()
  -- wrk asks for one request to look at, and does not send it.
  if not tried then
    tried = true
    return wrk.format('POST')
  end

  start = start or now()
  if sent > 0 and now() - start > seconds then
    if answered == sent then
      print('served', sent, sent / (now() - start))
      os.exit(0)
    end
    return ''
  end

  if cycle and sent % cycle == 0 then math.randomseed(seed) end
  sent = sent + 1
  return wrk.format('POST', nil, { ['Content-Type'] = 'application/json', ['Idempotency-Key'] = uuid() }, body)
end

function response(status, _, answer)
  if status ~= 201 or not string.find(answer, '"paid"', 1, true) then
    io.stderr:write('a payment was answered with ', status, ': ', answer, '\n')
    os.exit(1)
  end
  answered = answered + 1
end
