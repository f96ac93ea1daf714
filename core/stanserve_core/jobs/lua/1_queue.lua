-- Waiting jobs stand in lanes. Each owner has one for new single jobs, one for its batches' items, and
-- one for single jobs that have run long. Only the first of each lane has a ticket in RQ's queue, and
-- the next gets one when that is taken. So the queue is short, however long the lanes are.

local function read(name)
  local flat, fields = call('HGETALL', name), {}
  for index = 1, #flat, 2 do
    fields[flat[index]] = flat[index + 1]
  end
  return #flat > 0 and fields or nil
end

local function write(name, fields)
  local flat = {}
  for field, value in pairs(fields) do
    flat[#flat + 1], flat[#flat + 2] = field, value
  end
  call('HSET', name, unpack(flat))
end

local function issue_ticket(id, at_front)
  call('HSET', RQ.job .. id, 'data', RQ.ticket, 'origin', RQ.name, 'status', 'queued')
  call(at_front and 'LPUSH' or 'RPUSH', RQ.queue, id)
end

local function advance(lane)
  local next_job = call('ZRANGE', key('lane', lane), 0, 0)[1]
  if next_job then
    call('ZREM', key('lane', lane), next_job)
    call('HSET', key('tickets'), lane, next_job)
    issue_ticket(next_job, false)
  else
    call('HDEL', key('tickets'), lane)
  end
end

local function place_at(lane, edge)
  return tonumber(call('ZRANGE', key('lane', lane), edge, edge, 'WITHSCORES')[2] or 0)
end

-- Single jobs join the back of their lane. A batch's items are dealt among those already waiting, from
-- `skipped` places behind the front, so that an owner's small batch does not wait for its large one.
local function join(lane, ids, skipped)
  local place = skipped and place_at(lane, 0) + skipped or place_at(lane, -1)
  for index, id in ipairs(ids) do
    call('ZADD', key('lane', lane), place + index, id)
  end
  if call('HEXISTS', key('tickets'), lane) == 0 then
    advance(lane)
  end
end

local function withdraw_ticket(id)
  if call('DEL', RQ.job .. id) == 1 then
    call('LREM', RQ.queue, 0, id)
    call('LREM', RQ.taken, 0, id)
  end
end

-- Goes ahead even of the job that has the lane's ticket.
local function join_front(lane, id)
  local first = call('HGET', key('tickets'), lane)
  if first then
    withdraw_ticket(first)
    call('HDEL', key('tickets'), lane)
  end
  join(lane, { id, first or nil }, -3)
end

local function leave(lane, id)
  call('ZREM', key('lane', lane), id)
  withdraw_ticket(id)
  if call('HGET', key('tickets'), lane) == id then
    advance(lane)
  end
end

-- For a ticket whose taker has no free slot, or has died.
function op.return_ticket(a)
  if call('LREM', RQ.taken, 0, a.id) > 0 and call('EXISTS', RQ.job .. a.id) == 1 then
    call('LPUSH', RQ.queue, a.id)
  end
end
