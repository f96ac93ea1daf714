-- Every change of a job's status goes through `move`, which keeps indexes and counts in step.

local ENDED = { succeeded = true, failed = true, canceled = true }
-- A build is seen only as its model's status, so its own record need not last.
local BUILD_RECORD_MS = 3600 * 1000

local function read(name)
  local flat, fields = call('HGETALL', name), {}
  for index = 1, #flat, 2 do
    fields[flat[index]] = flat[index + 1]
  end
  return #flat > 0 and fields or nil
end

local function owned(kind, a)
  local record = read(key(kind, a.id))
  return record and record.owner == a.owner and record or nil
end

local function announce(id)
  call('PUBLISH', key('changes'), id)
end

local function throw_away(prefix)
  call('ZADD', key('trash'), now, prefix)
end

-- An attempt that was lost may have stored part of a checkpoint that it never reported.
local function drop_checkpoint(job)
  if job.checkpoint or tonumber(job.attempt) > 1 then
    call('HDEL', key('job', job.id), 'checkpoint', 'spent')
    throw_away(job.home .. '/checkpoint-' .. job.id)
  end
end

local function count_in_batch(id, from, to)
  local batch = key('batch', id)
  if from then
    call('HINCRBY', batch, from, -1)
  end
  call('HINCRBY', batch, to, 1)
  local left = call('HMGET', batch, 'queued', 'running')
  if (tonumber(left[1]) or 0) + (tonumber(left[2]) or 0) == 0 then
    call('HSET', batch, 'ended', now)
    call('ZADD', key('ended'), now, 'batch:' .. id)
    announce(id)
  elseif ENDED[from] and call('HDEL', batch, 'ended') == 1 then
    call('ZREM', key('ended'), 'batch:' .. id)
  end
end

local function move(job, status)
  local from, record = job.status, key('job', job.id)
  if from == 'queued' then
    leave(job.lane, job.id)
    call('ZREM', key('waiting'), job.id)
    call('HINCRBY', key('waiting_by_owner'), job.owner, -1)
  elseif from == 'running' then
    call('ZREM', key('leases'), job.id)
    call('HDEL', record, 'phase')
  end

  job.status = status
  call('HSET', record, 'status', status)
  if status == 'queued' then
    call('HDEL', record, 'holder', 'progress', 'outcome', 'ended')
    call('ZADD', key('waiting'), now, job.id)
    call('HINCRBY', key('waiting_by_owner'), job.owner, 1)
  elseif ENDED[status] then
    call('HSET', record, 'ended', now)
    if job.hidden then
      call('ZADD', key('ended_builds'), now, 'job:' .. job.id)
    else
      call('HINCRBY', key('metrics'), 'jobs:' .. status, 1)
      if not job.batch then
        call('ZADD', key('ended'), now, 'job:' .. job.id)
      end
    end
  end

  if not job.hidden then
    if from then
      call('ZREM', key('index', job.owner, 'status', from), job.id)
    end
    call('ZADD', key('index', job.owner, 'status', status), job.number, job.id)
  end
  if job.batch then
    count_in_batch(job.batch, from, status)
  end
  if from then
    announce(ENDED[status] and job.id or job.id .. ' progress')
  end
end

local function cancel(job)
  if not ENDED[job.status] then
    move(job, 'canceled')
    drop_checkpoint(job)
  end
end

local function forget(job)
  cancel(job)
  for _, index in ipairs(cjson.decode(job.indexes)) do
    call('ZREM', key('index', job.owner, index), job.id)
  end
  call('ZREM', key('index', job.owner, 'status', job.status), job.id)
  call('ZREM', key(job.hidden and 'ended_builds' or 'ended'), 'job:' .. job.id)
  call('DEL', key('job', job.id), job.idempotency or key('job', job.id))
end

local function delete_job(job)
  forget(job)
  throw_away(job.home)
  return job.home
end

-- Last first, so that no item is handed a ticket only to lose it.
local function each_item(batch, visit)
  for _, id in ipairs(call('ZRANGE', key('index', batch.owner, 'batch:' .. batch.id), 0, -1, 'REV')) do
    visit(read(key('job', id)))
  end
end

local function delete_batch(batch)
  each_item(batch, forget)
  call('ZREM', key('index', batch.owner, 'batches'), batch.id)
  call('ZREM', key('ended'), 'batch:' .. batch.id)
  call('DEL', key('batch', batch.id), batch.idempotency or key('batch', batch.id))
  throw_away(batch.home)
  return batch.home
end
