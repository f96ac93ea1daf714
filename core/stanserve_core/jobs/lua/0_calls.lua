-- The files of this folder are joined, in order, into one script: Redis runs each operation of it
-- atomically, and none does more than a bounded amount of work. ledger.py puts RQ's key names and the
-- blank ticket in front, as RQ.
--
-- Every command goes through `call`. While a backup reads the keys, a few at a time, `call` keeps what
-- each held before its first change. So the backup is of one moment, and nothing waits for it.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local op = {}

local function key(...)
  return 'stanserve:' .. table.concat({ ... }, ':')
end

local call = redis.call
local SNAPSHOT, ALL = key('snapshot'), 1e8

-- A key as a map, with the cursor to go on from if it is a list or a sorted set of more than `count`.
-- A list's places count from its end, where popping does not move them. A key that expires is not state.
local function part_of(name, cursor, count)
  local kind, members, flat = redis.call('PTTL', name) == -1 and redis.call('TYPE', name).ok or 'none', {}, {}
  local more = '0'
  if kind == 'string' then
    members.value = redis.call('GET', name)
  elseif kind == 'hash' then
    flat = redis.call('HGETALL', name)
  elseif kind == 'zset' then
    more, flat = unpack(redis.call('ZSCAN', name, cursor, 'COUNT', count))
  elseif kind == 'set' then
    for _, member in ipairs(redis.call('SMEMBERS', name)) do
      members[member] = member
    end
  elseif kind == 'list' then
    local values = redis.call('LRANGE', name, -cursor - count, -cursor - 1)
    for index, value in ipairs(values) do
      members[tostring(index - #values - cursor - 1)] = value
    end
    more = #values == count and tostring(cursor + count) or more
  end
  for index = 1, #flat, 2 do
    members[flat[index]] = flat[index + 1]
  end
  return { name = name, kind = kind, members = members }, more
end

-- Sorted sets and a batch's staged items can be large, so only the members that change are kept. One that
-- was absent is kept as false.
local function keep_earlier(command, name, ...)
  local function keep_member(kind, member, value)
    local earlier = { name = name, kind = kind, members = { [member] = value } }
    redis.call('HSETNX', SNAPSHOT, cjson.encode({ name, member }), cjson.encode(earlier))
  end
  if redis.call('HEXISTS', SNAPSHOT, name) == 1 then
    return
  elseif command == 'ZADD' or command == 'ZREM' then -- The script gives these one member at a time.
    local member = select(-1, ...)
    keep_member('zset', member, redis.call('ZSCORE', name, member))
  elseif command == 'LPOP' then
    local length = redis.call('LLEN', name)
    for index, value in ipairs(redis.call('LRANGE', name, 0, (... or 1) - 1)) do
      keep_member('list', tostring(index - length - 1), value)
    end
  else
    redis.call('HSET', SNAPSHOT, name, cjson.encode((part_of(name, 0, ALL))))
  end
end

if redis.call('EXISTS', SNAPSHOT) == 1 then
  local READS = ' EXISTS GET HEXISTS HGET HGETALL HKEYS HMGET LINDEX LLEN LRANGE SMEMBERS ZCARD ZRANGE ZSCORE '
  function call(command, ...)
    if not READS:find(' ' .. command .. ' ', 1, true) then
      keep_earlier(command, ...) -- The script changes one key with each command.
    end
    return redis.call(command, ...)
  end
end

function op.start_snapshot(a)
  redis.call('UNLINK', SNAPSHOT)
  redis.call('HSET', SNAPSHOT, 'id', a.id)
  redis.call('EXPIRE', SNAPSHOT, a.seconds)
  -- RQ moves tickets between these without the script.
  keep_earlier('LMOVE', RQ.queue)
  keep_earlier('LMOVE', RQ.taken)
end

-- Returns whether the snapshot has lasted until now, and so has seen every change.
function op.end_snapshot(a)
  return redis.call('HGET', SNAPSHOT, 'id') == a.id and redis.call('UNLINK', SNAPSHOT) == 1
end

function op.read_keys(a)
  local found = {}
  for place, name in ipairs(a.names) do
    found[place] = { part_of(name, a.cursor, a.count) }
  end
  return found
end
