-- Every change of a job's status goes through `move`, which keeps indexes and counts in step.

local ENDED = { succeeded = true, failed = true, canceled = true }
-- A worker whose job is canceled or deleted may write for a moment more, so its files are removed twice.
local SECOND_REMOVAL_MS = 15000

-- An item's record holds only what is particular to it, and is read with what its batch has in common.
local function with_common(job)
  if job and job.batch then
    job.common = call('HGET', key('batch', job.batch), 'spec') or nil
  end
  return job
end

local function owned(kind, a)
  local record = read(key(kind, a.id))
  for _, owner in ipairs(record and not record.hidden and a.owners or {}) do
    if owner == record.owner then
      return record
    end
  end
end

-- A user of Redis may lack the right to publish, and a script that fails is not rolled back.
local function announce(id)
  redis.pcall('PUBLISH', key('changes'), id)
end

local function throw_away(prefix)
  call('ZADD', key('trash'), now, prefix)
end

local function count_stored(kind, record, bytes)
  call('HINCRBY', key(kind, record.id), 'stored', bytes)
  call('HINCRBY', key('storage'), record.owner, bytes)
end

-- Sets the size of a part of a job's files that is replaced as it runs: `checkpoint_bytes` or `result_bytes`.
local function count_part(job, part, bytes)
  local added = bytes - (job[part] or 0)
  if added ~= 0 then
    job[part] = bytes
    call('HSET', key('job', job.id), part, bytes)
    count_stored('job', job, added)
  end
end

local function checkpoints_of(job)
  return job.home .. '/checkpoint-' .. job.id
end

-- Workers of earlier releases stored checkpoints without announcing them, and may have been lost meanwhile.
local function drop_checkpoint(job)
  if job.checkpoint_bytes or job.checkpoint or tonumber(job.attempt) > 1 then
    call('HDEL', key('job', job.id), 'checkpoint', 'spent')
    count_part(job, 'checkpoint_bytes', 0)
    throw_away(checkpoints_of(job))
  end
end

-- The files of a fit stay, even if it is deleted, until the jobs that use its draws have ended.
local function pin(home, change)
  if home and call('HINCRBY', key('pins'), home, change) <= 0 then
    call('HDEL', key('pins'), home)
  end
end

-- Retention is the same for any kind of record that has `ended`, and may have a `retention` of its own. The
-- operator's counts from the scores of `ended`, so that changing it affects what is already stored.
local function start_retention(name)
  local ended, retention = unpack(call('HMGET', key(name), 'ended', 'retention'))
  call('ZADD', key('ended'), ended, name)
  if retention then
    call('ZADD', key('expiring'), ended + retention, name)
  end
end

local function stop_retention(name)
  call('ZREM', key('ended'), name)
  call('ZREM', key('expiring'), name)
end

local function end_record(kind, id, owner)
  call('HSET', key(kind, id), 'ended', now)
  start_retention(kind .. ':' .. id)
  if call('HEXISTS', key(kind, id), 'webhook') == 1 then
    call('HSET', key(kind, id), 'delivery', '{}')
    call('ZADD', key('webhooks', owner), now, kind .. ':' .. id)
  end
end

local function reopen_record(kind, id, owner)
  call('HDEL', key(kind, id), 'ended', 'delivery')
  stop_retention(kind .. ':' .. id)
  call('ZREM', key('webhooks', owner), kind .. ':' .. id)
end

local delete_batch

-- A job that waits for a batch of refits is queued, but joins its lane only when that batch has ended or gone.
local function release(id)
  if id and call('HDEL', key('job', id), 'is_held') == 1 and call('HGET', key('job', id), 'status') == 'queued' then
    join(call('HGET', key('job', id), 'lane'), { id })
  end
end

local function drop_refits(job)
  local batch = job.refits and read(key('batch', job.refits))
  if batch and not batch.hidden then
    delete_batch(batch)
  end
end

local function count_in_batch(job, from, to)
  local batch = key('batch', job.batch)
  call('HINCRBY', batch, from, -1)
  call('HINCRBY', batch, to, 1)
  local queued, running, ended = unpack(call('HMGET', batch, 'queued', 'running', 'ended'))
  if (tonumber(queued) or 0) + (tonumber(running) or 0) == 0 then
    end_record('batch', job.batch, job.owner)
    announce(job.batch)
    release(call('HGET', batch, 'awaited_by'))
  elseif ended then
    reopen_record('batch', job.batch, job.owner)
  end
end

-- A new job has no status yet, and has been counted as waiting when it was accepted.
local function move(job, status)
  local from, record = job.status, key('job', job.id)
  if from == 'queued' then
    leave(job.lane, job.id)
    call('ZREM', key('waiting'), job.id)
    call('HINCRBY', key('waiting_by_owner'), job.owner, -1)
  elseif from == 'running' then
    call('ZREM', key('leases'), job.id)
    call('HDEL', record, 'phase')
    unpark(account_of(job.owner))
  elseif from then
    reopen_record('job', job.id, job.owner)
    pin(job.pins, 1)
  end

  job.status = status
  call('HSET', record, 'status', status)
  if status == 'queued' then
    call('HDEL', record, 'holder', 'progress', 'outcome')
    call('ZADD', key('waiting'), now, job.id)
    call('HINCRBY', key('waiting_by_owner'), job.owner, from and 1 or 0)
  elseif ENDED[status] then
    pin(job.pins, -1)
    call('HDEL', record, 'paused')
    if status ~= 'failed' then -- A failed job may be retried.
      drop_refits(job)
    end
    call('HSET', record, 'ended', now)
    if job.hidden then
      call('ZADD', key('ended_builds'), now, 'job:' .. job.id)
    else
      call('HINCRBY', key('metrics'), 'jobs:' .. status, 1)
      if not job.batch then
        end_record('job', job.id, job.owner)
      end
    end
  end

  if not job.hidden then
    if from then
      call('ZREM', key('index', job.owner, 'status', from), job.id)
    end
    call('ZADD', key('index', job.owner, 'status', status), job.number, job.id)
  end
  if from then
    if job.batch then
      count_in_batch(job, from, status)
    end
    announce(ENDED[status] and job.id or job.id .. ' progress')
  end
end

local function add_job(job, common, number)
  for field, value in pairs(common) do
    job[field] = value
  end
  job.lane, job.number, job.attempt, job.lost = job.owner .. (job.batch and ':batch' or ':single'), number, 0, 0
  write(key('job', job.id), job)
  for _, name in ipairs(cjson.decode(job.indexes)) do
    call('ZADD', key('index', job.owner, name), number, job.id)
  end
  move(job, 'queued')
end

local function cancel(job)
  if job.status == 'running' and job.checkpoint_bytes then
    call('ZADD', key('trash'), now + SECOND_REMOVAL_MS, checkpoints_of(job) .. '/')
  end
  if not ENDED[job.status] then
    move(job, 'canceled')
    drop_checkpoint(job)
  end
end

local function retry(job, timeout)
  -- Its next checkpoint goes to the same place, and replaces whatever is still there.
  call('ZREM', key('trash'), checkpoints_of(job))
  call('ZREM', key('trash'), checkpoints_of(job) .. '/')
  write(key('job', job.id), { lost = 0, spent = 0, retried = now, timeout = timeout })
  move(job, 'queued')
end

local function remove_record(kind, record)
  call('HINCRBY', key('storage'), record.owner, 0 - (call('HGET', key(kind, record.id), 'stored') or 0))
  reopen_record(kind, record.id, record.owner)
  call('DEL', key(kind, record.id))
  if record.idempotency then
    call('DEL', record.idempotency)
  end
end

local function forget(job)
  if job.status == 'running' then
    call('ZADD', key('trash'), now + SECOND_REMOVAL_MS, job.home .. '/')
  end
  cancel(job)
  drop_refits(job)
  for _, index in ipairs(cjson.decode(job.indexes)) do
    call('ZREM', key('index', job.owner, index), job.id)
  end
  call('ZREM', key('index', job.owner, 'status', job.status), job.id)
  call('ZREM', key('ended_builds'), 'job:' .. job.id)
  remove_record('job', job)
end

local function delete_job(job)
  forget(job)
  throw_away(job.home)
  return job.home
end
