-- The files of this folder are joined, in order, into one script: Redis runs each operation of it
-- atomically. ledger.py puts RQ's key names and the blank ticket in front, as RQ.
--
-- Waiting jobs stand in lanes: one for each key's single jobs, and one for its batches. Only the first
-- of each lane has a ticket in RQ's queue, and the next gets one, at the back, when that is taken. So
-- lanes take turns, however long each is.

local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local op = {}

local function key(...)
  return 'stanserve:' .. table.concat({ ... }, ':')
end

local function issue_ticket(id, at_front)
  call('HSET', RQ.job .. id, 'data', RQ.ticket, 'origin', RQ.name, 'status', 'queued')
  call(at_front and 'LPUSH' or 'RPUSH', RQ.queue, id)
end

local function advance(lane, at_front)
  local next_job = call('ZPOPMIN', key('lane', lane))[1]
  if next_job then
    call('HSET', key('tickets'), lane, next_job)
    issue_ticket(next_job, at_front)
  else
    call('HDEL', key('tickets'), lane)
  end
end

local function is_batch_lane(lane)
  return lane:sub(-6) == ':batch'
end

-- Single jobs join the back of their lane. A batch's items are dealt among those already waiting, so
-- that a key's small batch does not wait for its large one.
local function join(lane, ids)
  local edge = is_batch_lane(lane) and 0 or -1
  local place = tonumber(call('ZRANGE', key('lane', lane), edge, edge, 'WITHSCORES')[2] or 0)
  for index, id in ipairs(ids) do
    call('ZADD', key('lane', lane), place + index, id)
  end
  if call('HEXISTS', key('tickets'), lane) == 0 then
    -- A single job goes ahead of batches, but not twice running, so that they cannot starve.
    advance(lane, not is_batch_lane(lane) and is_batch_lane(call('GET', key('last_lane')) or ''))
  end
end

local function leave(lane, id)
  call('ZREM', key('lane', lane), id)
  if call('DEL', RQ.job .. id) == 1 then
    call('LREM', RQ.queue, 0, id)
    call('LREM', RQ.taken, 0, id)
  end
  if call('HGET', key('tickets'), lane) == id then
    advance(lane, false)
  end
end

-- For a ticket whose taker has no free slot, or has died.
function op.return_ticket(a)
  if call('LREM', RQ.taken, 0, a.id) > 0 and call('EXISTS', RQ.job .. a.id) == 1 then
    call('LPUSH', RQ.queue, a.id)
  end
end
