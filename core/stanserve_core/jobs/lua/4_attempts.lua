-- What workers do. An attempt is named by a token, and may write only while it is the job's holder.

local function held(a)
  local job = read(key('job', a.id))
  return job and job.holder == a.token and job or nil
end

function op.claim(a)
  local job = read(key('job', a.id))
  if not job or job.status ~= 'queued' then
    call('LREM', RQ.taken, 0, a.id)
    job = held(a) -- The same claim again, after its reply was lost.
    return job and job.status == 'running' and job or nil
  end
  if job.token then
    throw_away(job.home .. '/' .. job.token)
  end
  move(job, 'running')
  write(key('job', a.id), {
    holder = a.token,
    token = a.token,
    attempt = job.attempt + 1,
    phase = 'preparing',
    started = now,
    stan_version = a.stan_version,
  })
  call('ZADD', key('leases'), now + a.lease, a.id)
  call('SET', key('last_lane'), job.lane)
  return read(key('job', a.id))
end

-- Writes only when there is something new, since each write is flushed to disk.
function op.beat(a)
  local state = call('HMGET', key('job', a.id), 'holder', 'status')
  if state[1] ~= a.token or state[2] ~= 'running' then
    return false
  end
  if a.progress or tonumber(call('ZSCORE', key('leases'), a.id)) < now + a.lease * 0.8 then
    call('ZADD', key('leases'), now + a.lease, a.id)
  end
  if a.progress then
    call('HSET', key('job', a.id), 'phase', a.phase, 'progress', a.progress)
    announce(a.id .. ' progress')
  end
  return true
end

function op.save(a)
  local job = held(a)
  if job and job.status == 'running' then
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

-- Returns the job's status if this attempt's files are the job's, and nothing if they are nobody's.
function op.finish(a)
  local job = held(a)
  if job and job.status == 'running' then
    call('HSET', key('job', a.id), 'outcome', a.outcome, 'progress', a.progress)
    move(job, a.status)
    if not a.keep_checkpoint then
      drop_checkpoint(job)
    end
    for field, amount in pairs(a.metrics) do
      call('HINCRBYFLOAT', key('metrics'), field, amount)
    end
  end
  return job and job.status
end

local function run_again(job)
  move(job, 'queued')
  issue_ticket(job.id, true)
end

function op.hand_back(a)
  local job = held(a)
  if job and job.status == 'running' then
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
    move(job, 'failed')
  end
end

function op.lose(a)
  local job = held(a)
  if job and job.status == 'running' then
    lose(job, a)
  end
end

function op.sweep(a)
  local running, taken = call('ZRANGE', key('leases'), 0, 0), call('LRANGE', RQ.taken, 0, -1)
  if #running + #taken == 0 then
    return {}
  end
  -- After a gap in sweeps, Redis itself may have been away, and live workers unable to renew.
  if now - tonumber(call('GET', key('last_sweep')) or 0) > a.gap then
    for _, id in ipairs(call('ZRANGE', key('leases'), 0, -1)) do
      call('ZADD', key('leases'), 'GT', now + a.gap, id)
    end
  end
  call('SET', key('last_sweep'), now)

  local lost = call('ZRANGE', key('leases'), '-inf', now, 'BYSCORE')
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

function op.expire(a)
  local due = call('ZRANGE', key('ended_builds'), '-inf', now - BUILD_RECORD_MS, 'BYSCORE', 'LIMIT', 0, 100)
  if #due == 0 and a.retention then
    due = call('ZRANGE', key('ended'), '-inf', now - a.retention, 'BYSCORE', 'LIMIT', 0, 100)
  end
  for count, name in ipairs(due) do
    if name:sub(1, 4) == 'job:' then
      delete_job(read(key(name)))
    else
      delete_batch(read(key(name)))
      return count -- One batch may hold Redis for a good part of a second.
    end
  end
  return #due
end

function op.due_trash(a)
  return call('ZRANGE', key('trash'), '-inf', now, 'BYSCORE', 'LIMIT', 0, a.limit)
end

function op.report_worker(a)
  for _, id in ipairs(call('ZRANGE', key('workers_until'), '-inf', now, 'BYSCORE')) do
    call('ZREM', key('workers_until'), id)
    call('HDEL', key('workers'), id)
  end
  call('HSET', key('workers'), a.id, a.info)
  call('ZADD', key('workers_until'), now + a.lease, a.id)
end

function op.workers()
  local live = call('ZRANGE', key('workers_until'), '(' .. now, '+inf', 'BYSCORE')
  return #live > 0 and call('HMGET', key('workers'), unpack(live)) or {}
end

function op.metrics()
  local found = read(key('metrics')) or {}
  found.queued = call('ZCARD', key('waiting'))
  found.running = call('ZCARD', key('leases'))
  found.oldest_wait = (now - (call('ZRANGE', key('waiting'), 0, 0, 'WITHSCORES')[2] or now)) / 1000
  return found
end

local result = op[ARGV[1]](cjson.decode(ARGV[2]))
return result and cjson.encode(result)
