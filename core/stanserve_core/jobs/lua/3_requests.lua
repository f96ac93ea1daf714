-- What clients ask for, through the API.

local function write(name, fields)
  local flat = {}
  for field, value in pairs(fields) do
    flat[#flat + 1], flat[#flat + 2] = field, value
  end
  call('HSET', name, unpack(flat))
end

local function has_room(a, count)
  return tonumber(call('HGET', key('waiting_by_owner'), a.owner) or 0) + count <= a.max_waiting
end

-- Set before an input is stored, so that it is removed if its job is never created.
function op.reserve(a)
  for _, prefix in ipairs(a.prefixes) do
    call('ZADD', key('trash'), now + a.milliseconds, prefix)
  end
end

function op.find_earlier_request(a)
  return read(key('idempotency', a.owner, a.key))
end

local function register(a, builder)
  local record = key('model', a.owner, a.model.id)
  if a.model.home and call('EXISTS', record) == 0 then
    write(record, { version = a.version, home = a.model.home, status = 'failed' })
    call('ZADD', key('index', a.owner, 'models'), call('INCR', key('numbers')), a.model.id)
    call('ZREM', key('trash'), a.model.home)
  elseif a.model.home then
    throw_away(a.model.home)
  end
  local model = read(record)
  if model and model.status ~= 'ready' then
    local status = model.builder and call('HGET', key('job', model.builder), 'status')
    if model.status == 'failed' or not status or ENDED[status] then
      write(record, { status = 'building', builder = builder })
      call('HDEL', record, 'error')
    end
  end
end

function op.create(a)
  local earlier = a.key and op.find_earlier_request(a)
  if earlier or not has_room(a, #a.jobs) then
    throw_away(a.home)
    if a.model and a.model.home then
      throw_away(a.model.home)
    end
    return earlier and { earlier = earlier } or { full = true }
  end
  call('ZREM', key('trash'), a.home)
  if a.model then
    register(a, a.jobs[1].id)
  end

  local kind, made = a.batch and 'batch' or 'job', a.batch or a.jobs[1]
  local common = { version = a.version, owner = a.owner, home = a.home, created = now }
  if a.key then
    made.idempotency = key('idempotency', a.owner, a.key)
    write(made.idempotency, { id = made.id, fingerprint = a.fingerprint })
  end
  if a.batch then
    write(key('batch', made.id), common)
    write(key('batch', made.id), made)
    call('ZADD', key('index', a.owner, 'batches'), call('INCR', key('numbers')), made.id)
  end

  local lane, ids = a.owner .. (a.batch and ':batch' or ':single'), {}
  local number = call('INCRBY', key('numbers'), #a.jobs) - #a.jobs
  for index, job in ipairs(a.jobs) do
    for field, value in pairs(common) do
      job[field] = value
    end
    job.lane, job.number, job.attempt, job.lost = lane, number + index, 0, 0
    write(key('job', job.id), job)
    for _, name in ipairs(cjson.decode(job.indexes)) do
      call('ZADD', key('index', a.owner, name), job.number, job.id)
    end
    move(job, 'queued')
    ids[index] = job.id
  end
  join(lane, ids)
  call('SADD', RQ.queues, RQ.queue)
  return { made = read(key(kind, made.id)) }
end

function op.read_jobs(a)
  local found = {}
  for place, id in ipairs(a.ids) do
    found[place] = read(key('job', id)) or {}
  end
  return found
end

function op.cancel_job(a)
  local job = owned('job', a)
  if job then
    cancel(job)
  end
  return owned('job', a)
end

function op.delete_job(a)
  local job = owned('job', a)
  return job and (job.batch and { batch = job.batch } or { home = delete_job(job) })
end

function op.cancel_batch(a)
  local batch = owned('batch', a)
  if batch then
    each_item(batch, cancel)
  end
  return owned('batch', a)
end

function op.delete_batch(a)
  local batch = owned('batch', a)
  return batch and { home = delete_batch(batch) }
end

function op.rerun_failed(a)
  local batch, ids = owned('batch', a), {}
  if not batch then
    return nil
  elseif not has_room(a, tonumber(batch.failed or 0)) then
    return { full = true }
  end
  each_item(batch, function(job)
    if job.status == 'failed' then
      write(key('job', job.id), { lost = 0, spent = 0, timeout = a.timeout })
      move(job, 'queued')
      table.insert(ids, 1, job.id)
    end
  end)
  join(a.owner .. ':batch', ids)
  return { made = owned('batch', a) }
end

function op.get_model(a)
  local model = read(key('model', a.owner, a.id))
  if model then
    model.builder_status = call('HGET', key('job', model.builder), 'status') or nil
  end
  return model
end

function op.delete_model(a)
  local model = read(key('model', a.owner, a.id))
  if not model then
    return nil
  end
  local builder, homes = read(key('job', model.builder)), { model.home }
  if builder and builder.hidden then
    homes[2] = delete_job(builder)
  end
  call('DEL', key('model', a.owner, a.id))
  call('ZREM', key('index', a.owner, 'models'), a.id)
  throw_away(model.home)
  return homes
end

-- Walks the shortest of the indexes, newest first, for a bounded stretch.
function op.search(a)
  local names = {}
  for place, index in ipairs(a.indexes) do
    names[place] = key('index', a.owner, index)
  end
  table.sort(names, function(x, y) return call('ZCARD', x) < call('ZCARD', y) end)
  local stretch = #names == 1 and a.limit + 1 or math.max(2000, a.limit + 1)
  local from = a.before and '(' .. a.before or '+inf'
  local seen = call('ZRANGE', names[1], from, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, stretch, 'WITHSCORES')
  local ids, last = {}, nil
  for place = 1, #seen, 2 do
    local matches = true
    for other = 2, #names do
      matches = matches and call('ZSCORE', names[other], seen[place])
    end
    if matches and #ids == a.limit then
      return { ids = ids, cursor = last }
    elseif matches then
      ids[#ids + 1] = seen[place]
    end
    last = seen[place + 1]
  end
  return { ids = ids, cursor = #seen == 2 * stretch and last or nil }
end
