-- What clients ask for, through the API. `a.owner` makes new records, and `a.owners` may use existing ones.

local function has_room(a, count)
  return tonumber(call('HGET', key('waiting_by_owner'), a.owner) or 0) + count <= a.max_waiting
end

-- Called before an input is stored, so that it is removed if its job is never created. Returns the time.
function op.reserve(a)
  for _, prefix in ipairs(a.prefixes) do
    call('ZADD', key('trash'), now + a.milliseconds, prefix)
  end
  return { now = now, storage_left = storage_left(a.owner) }
end

local function first_of_owners(a, kind, name)
  for _, owner in ipairs(a.owners) do
    local found = read(key(kind, owner, name))
    if found then
      return found, owner
    end
  end
end

-- Files what was made under the request's idempotency key, if it has one.
local function remember_request(a, made)
  if a.key then
    made.idempotency = key('idempotency', a.owner, a.key)
    write(made.idempotency, { id = made.id, fingerprint = a.fingerprint })
  end
end

function op.find_earlier_request(a)
  return (first_of_owners(a, 'idempotency', a.key))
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

local function refusal(a)
  local earlier = a.key and op.find_earlier_request(a)
  if earlier then
    return { earlier = earlier }
  elseif now > a.not_after or (a.kind == 'batch' and call('LLEN', key('staged', a.made.id)) ~= a.count) then
    return { late = true } -- Its sender may have been told by now that it failed.
  elseif a.fit and call('EXISTS', key('job', a.fit)) == 0 then
    return { missing = a.fit }
  elseif not has_room(a, a.count) then
    return { full = true }
  elseif not may_store(a.owner, a.stored) then
    return { no_storage = true }
  end
end

-- Accepts a job, or a batch whose items are staged. Calling it again changes nothing.
function op.create(a)
  local made, record = a.made, key(a.kind, a.made.id)
  if call('EXISTS', record) == 1 then
    return { made = read(record) }
  end
  local refused = refusal(a)
  if refused then
    throw_away(a.home)
    call('UNLINK', key('staged', made.id))
    if a.model and a.model.home then
      throw_away(a.model.home)
    end
    return refused
  end
  call('ZREM', key('trash'), a.home)
  remember_request(a, made)
  local common = { version = a.version, owner = a.owner, home = a.home, created = now, pins = a.pins }
  local number = call('INCRBY', key('numbers'), a.count) - a.count
  call('HINCRBY', key('waiting_by_owner'), a.owner, a.count)
  pin(a.pins, a.count)
  if a.kind == 'batch' then
    write(record, common)
    write(record, made)
    call('PERSIST', key('staged', made.id))
    call('ZADD', key('index', a.owner, 'batches'), number + 1, made.id)
    for _, label in ipairs(cjson.decode(made.labels)) do
      call('ZADD', key('batch_index', a.owner, label), number + 1, made.id)
    end
    note_work(made, { queued = a.count, first_number = number, opened = 0 })
    open_items(read(record))
  else
    add_job(made, common, number + 1)
    join_or_await(made)
  end
  count_stored(a.kind, { id = made.id, owner = a.owner }, a.stored)
  if a.model then
    register(a, a.builder)
  end
  order_tickets()
  call('SADD', RQ.queues, RQ.queue)
  return { made = read(record) }
end

function op.read(a)
  local found = {}
  for place, id in ipairs(a.ids) do
    found[place] = with_common(read(key(a.kind, id))) or {}
  end
  return found
end

function op.cancel_job(a)
  local job = owned('job', a)
  if job then
    cancel(job)
  end
  return with_common(owned('job', a))
end

function op.retry_job(a)
  local job = owned('job', a)
  if not job or job.status ~= 'failed' then
    return job and { status = job.status }
  elseif not has_room(a, 1) then
    return { full = true }
  end
  retry(job, a.timeout)
  if job.refits and tonumber(call('HGET', key('batch', job.refits), 'failed') or 0) > 0 then
    note_work({ id = job.refits }, { retrying = 0, retry_timeout = a.timeout })
  end
  join_or_await(job)
  order_tickets()
  return { made = with_common(owned('job', a)) }
end

function op.delete_job(a)
  local job = owned('job', a)
  return job and (job.batch and { batch = job.batch } or { home = delete_job(job) })
end

function op.cancel_batch(a)
  local batch = owned('batch', a)
  if batch then
    call('HDEL', key('batch', batch.id), 'retrying')
    note_work(batch, { canceling = 0 })
  end
  return batch
end

function op.delete_batch(a)
  local batch = owned('batch', a)
  if batch then
    delete_batch(batch)
  end
  return batch
end

function op.retry_batch(a)
  local batch = owned('batch', a)
  if batch and not has_room(a, (batch.failed or 0) + (batch.canceled or 0)) then
    return { full = true }
  elseif batch then
    note_work(batch, { retrying = 0, retry_timeout = a.timeout })
  end
  return batch
end

function op.get_model(a)
  local model = first_of_owners(a, 'model', a.id)
  if model then
    model.builder_status = call('HGET', key('job', model.builder), 'status') or nil
  end
  return model
end

function op.delete_model(a)
  local model, owner = first_of_owners(a, 'model', a.id)
  if not model then
    return nil
  end
  local builder, homes = read(key('job', model.builder)), { model.home }
  if builder and builder.hidden then
    homes[2] = delete_job(builder)
  end
  call('DEL', key('model', owner, a.id))
  call('ZREM', key('index', owner, 'models'), a.id)
  throw_away(model.home)
  return homes
end

-- A label that a batch's items share is indexed once, for the batch. An item may replace it with its own.
local function is_in_index(owner, index, id)
  if call('ZSCORE', key('index', owner, index), id) then
    return true
  end
  local batch = index:sub(1, 6) == 'label:' and call('HGET', key('job', id), 'batch')
  return batch
    and call('ZSCORE', key('batch_index', owner, index), batch)
    and not call('ZSCORE', key('index', owner, 'replaces:' .. index:match('^label:([^=]*)')), id)
end

-- Returns an index's newest entries below a number, and the number to go on below, if there may be more.
local function candidates(owner, index, before, count)
  local name, floor, below = key('index', owner, index), 0, string.format('(%d', before)
  local batch = call('ZRANGE', key('batch_index', owner, index), below, 0, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')
  -- A batch's items have consecutive numbers, from its own, so no other job lies among them.
  if batch[1] then
    local of_batch = key('index', owner, 'batch:' .. batch[1])
    floor = batch[2] + call('ZCARD', of_batch)
    if before <= floor then
      name, floor = of_batch, tonumber(batch[2])
    end
  end
  local found = call('ZRANGE', name, below, floor, 'BYSCORE', 'REV', 'LIMIT', 0, count, 'WITHSCORES')
  return found, #found == 2 * count and tonumber(found[#found]) or (floor > 0 and floor or nil)
end

-- Walks the shortest of one owner's indexes, newest first, for a bounded stretch.
function op.search(a)
  local function length(index)
    return call('ZCARD', key('index', a.owner, index)) + 1000 * call('ZCARD', key('batch_index', a.owner, index))
  end
  table.sort(a.indexes, function(x, y) return length(x) < length(y) end)
  local stretch = #a.indexes == 1 and a.limit or math.ceil(4000 / #a.indexes)
  local seen, before = candidates(a.owner, a.indexes[1], a.before, stretch)
  local found = {}
  for place = 1, #seen, 2 do
    local matches = not (a.unbatched and call('HEXISTS', key('job', seen[place]), 'batch') == 1)
    for _, index in ipairs(a.indexes) do
      matches = matches and is_in_index(a.owner, index, seen[place])
    end
    if matches then
      found[#found + 1] = { tonumber(seen[place + 1]), seen[place] }
    end
  end
  local batch = a.unbatched and before and #seen > 0 and call('HGET', key('job', seen[#seen - 1]), 'batch')
  if batch then -- The rest of its items can be passed over.
    before = math.min(before, tonumber(call('ZSCORE', key('index', a.owner, 'batches'), batch) or before))
  end
  return { found = found, before = before }
end
