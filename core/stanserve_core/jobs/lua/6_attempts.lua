-- What workers do. An attempt is named by a token, and may write only while it is the job's holder.

-- What starting a job counts as, so that lanes take turns even before any of their jobs has ended.
local START_SECONDS = 0.01

local function held(a)
  local job = read(key('job', a.id))
  return job and job.holder == a.token and job or nil
end

local function running(a)
  local job = held(a)
  return job and job.status == 'running' and job or nil
end

local function with_limits(job)
  if job then
    local left = storage_left(job.owner) -- A job's results take the place of its checkpoint.
    job.slots, job.storage_left = allowance(account_of(job.owner), 0), left and left + (job.checkpoint_bytes or 0)
  end
  return with_common(job)
end

function op.claim(a)
  local job = read(key('job', a.id))
  if not job or job.status ~= 'queued' then
    call('LREM', RQ.taken, 0, a.id)
    return with_limits(running(a)) -- The same claim again, after its reply was lost.
  elseif allowance(account_of(job.owner), 1) == 0 then
    call('LREM', RQ.taken, 0, a.id)
    call('SADD', key('parked', account_of(job.owner)), a.id)
    return nil
  end
  if job.token then
    throw_away(job.home .. '/' .. job.token)
    count_part(job, 'result_bytes', 0)
  end
  move(job, 'running')
  call('HDEL', key('job', a.id), 'paused', 'charged', 'makes_room_for')
  write(key('job', a.id), {
    holder = a.token,
    token = a.token,
    attempt = job.attempt + (job.paused and 0 or 1),
    phase = 'preparing',
    started = job.paused and job.started or now,
    resumed = now,
    stan_version = a.stan_version,
  })
  call('ZADD', key('leases'), now + a.lease, a.id)
  add_recent(job, START_SECONDS)
  order_tickets()
  return with_limits(read(key('job', a.id)))
end

-- Writes only when there is something new, since each write is flushed to disk.
function op.beat(a)
  local job = running(a)
  if not job then
    return nil
  end
  if a.progress or tonumber(call('ZSCORE', key('leases'), a.id)) < now + a.lease * 0.85 then
    call('ZADD', key('leases'), now + a.lease, a.id)
    charge(job, a.core_seconds)
  end
  if a.progress then
    call('HSET', key('job', a.id), 'phase', a.phase, 'progress', a.progress)
    announce(a.id .. ' progress')
  end
  if a.may_pause and not job.makes_room_for then
    if not job.batch and job.lane ~= job.owner .. ':long' then
      job.lane = job.owner .. ':long'
      call('HSET', key('job', a.id), 'lane', job.lane)
    end
    job.makes_room_for = lane_to_make_room_for(job)
    if job.makes_room_for then
      call('HSET', key('job', a.id), 'makes_room_for', job.makes_room_for)
    end
  end
  return { should_pause = job.makes_room_for ~= nil, slots = allowance(account_of(job.owner), 0) }
end

-- Called before any of a checkpoint is stored, so that no file is ever unknown to the record, or uncounted.
function op.announce_checkpoint(a)
  local job = running(a)
  local fits = job and may_store(job.owner, a.bytes)
  if fits then
    count_part(job, 'checkpoint_bytes', (job.checkpoint_bytes or 0) + a.bytes)
  end
  return job and { fits = fits }
end

function op.save(a)
  local job = running(a)
  if job then
    count_part(job, 'checkpoint_bytes', a.bytes)
    write(key('job', a.id), { checkpoint = a.manifest, spent = a.spent, saved_by = a.token, lost = 0 })
    return true
  end
end

function op.mark_model(a)
  local record = key('model', a.owner, a.id)
  local model = read(record)
  if model and model.status ~= 'ready' then
    write(record, { status = a.error and 'failed' or 'ready', error = a.error })
    announce(a.id)
  end
end

-- Returns the job's status if this attempt's files are the job's, and nothing if they are nobody's. If other
-- jobs have taken the room for its results meanwhile, the job is still running.
function op.finish(a)
  local job = held(a)
  if job then
    charge(job, a.core_seconds)
  end
  if job and job.status == 'canceled' then
    count_part(job, 'result_bytes', a.stored)
  elseif job and job.status == 'running' then
    if a.status == 'succeeded' and not may_store(job.owner, a.stored - (job.checkpoint_bytes or 0)) then
      return job.status
    end
    call('HSET', key('job', a.id), 'outcome', a.outcome, 'progress', a.progress)
    count_part(job, 'result_bytes', a.stored)
    -- A batch of an earlier release has no count, and gets none that would be too low.
    if a.not_converged and job.batch and call('HEXISTS', key('batch', job.batch), 'not_converged') == 1 then
      call('HINCRBY', key('batch', job.batch), 'not_converged', 1)
    end
    move(job, a.status)
    if not a.keep_checkpoint then
      drop_checkpoint(job)
    end
    for field, amount in pairs(a.metrics) do
      call('HINCRBYFLOAT', key('metrics'), field, amount)
    end
    order_tickets()
  end
  return job and job.status
end

-- An attempt that is no longer wanted has stopped writing. The janitor removes what no record names.
function op.abandon(a)
  local job = read(key('job', a.id))
  if not job or job.token ~= a.token then
    throw_away(a.home .. '/' .. a.token)
  end
  if not job or (ENDED[job.status] and not job.checkpoint) then
    throw_away(checkpoints_of(a))
  end
end

function op.pause(a)
  local job = running(a)
  if job then
    count_part(job, 'result_bytes', a.stored)
    charge(job, a.core_seconds)
    move(job, 'queued')
    write(key('job', a.id), { paused = 1, progress = a.progress })
    if job.batch then
      join_front(job.lane, job.id)
    else
      join(job.lane, { job.id })
    end
    put_first(call('HGET', key('tickets'), job.makes_room_for or job.lane) or job.id)
  end
end

local function run_again(job)
  move(job, 'queued')
  issue_ticket(job.id, true)
end

function op.hand_back(a)
  local job = running(a)
  if job then
    call('HINCRBY', key('job', a.id), 'attempt', -1)
    run_again(job)
  end
end

-- Only attempts that made no progress count towards failing the job.
local function lose(job, a)
  call('HINCRBY', key('metrics'), 'lost_attempts', 1)
  if job.saved_by == job.token or call('HINCRBY', key('job', job.id), 'lost', 1) < a.max_lost then
    run_again(job)
  else
    call('HSET', key('job', job.id), 'outcome', a.outcome)
    call('HDEL', key('job', job.id), 'holder')
    call('HINCRBYFLOAT', key('metrics'), 'errors:worker_lost', 1)
    move(job, 'failed')
  end
end

function op.lose(a)
  local job = running(a)
  if job then
    lose(job, a)
  end
end

function op.sweep(a)
  local taken = call('LRANGE', RQ.taken, 0, -1)
  if call('ZCARD', key('leases')) + #taken == 0 then
    return {}
  end
  -- After a gap in sweeps, Redis itself may have been away, and live workers unable to renew.
  if now - tonumber(call('GET', key('last_sweep')) or 0) > a.gap then
    for _, id in ipairs(call('ZRANGE', key('leases'), 0, -1)) do
      call('ZADD', key('leases'), 'GT', now + a.gap, id)
    end
  end
  call('SET', key('last_sweep'), now)

  local lost = call('ZRANGE', key('leases'), '-inf', now, 'BYSCORE', 'LIMIT', 0, 200)
  for _, id in ipairs(lost) do
    lose(read(key('job', id)), a)
  end

  -- A worker claims a job at once after taking its ticket, unless it dies in between.
  local first_seen = read(key('taken_since')) or {}
  call('DEL', key('taken_since'))
  for _, id in ipairs(taken) do
    if now - (first_seen[id] or now) > a.gap then
      op.return_ticket({ id = id })
    else
      call('HSET', key('taken_since'), id, first_seen[id] or now)
    end
  end
  return lost
end
