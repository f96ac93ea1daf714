-- Work on all of a batch's items is done a few at a time, so that Redis is never held for long.
--
-- A request notes the work on the batch's record, which is when it counts as accepted, and then calls
-- `work_on_batch` until nothing is left. If it cannot, a janitor does.

local ITEMS_AT_ONCE = 100

local function note_work(batch, fields)
  write(key('batch', batch.id), fields)
  call('ZADD', key('unfinished_batches'), now, batch.id)
end

-- The items of a batch that is not accepted yet. They go by themselves if it never is.
function op.stage_items(a)
  call('RPUSH', key('staged', a.id), unpack(a.items))
  call('EXPIRE', key('staged', a.id), 3600)
end

local function open_items(batch)
  local common = { version = batch.version, owner = batch.owner, home = batch.home, created = batch.created, pins = batch.pins }
  local ids = {}
  for index, text in ipairs(call('LPOP', key('staged', batch.id), ITEMS_AT_ONCE)) do
    local job = cjson.decode(text)
    add_job(job, common, batch.first_number + batch.opened + index)
    ids[index] = job.id
  end
  join(batch.owner .. ':batch', ids, tonumber(batch.opened))
  call('HINCRBY', key('batch', batch.id), 'opened', #ids)
end

local function items(batch, first, last)
  local found = {}
  for index, id in ipairs(call('ZRANGE', key('index', batch.owner, 'batch:' .. batch.id), first, last)) do
    found[index] = read(key('job', id))
  end
  return found
end

local function count_items(batch)
  return call('ZCARD', key('index', batch.owner, 'batch:' .. batch.id))
end

-- Canceling and deleting take the last first, so that no item is handed a ticket only to lose it.
local function cancel_items(batch)
  local found = items(batch, -batch.canceling - ITEMS_AT_ONCE, -batch.canceling - 1)
  for index = #found, 1, -1 do
    cancel(found[index])
  end
  if call('HINCRBY', key('batch', batch.id), 'canceling', ITEMS_AT_ONCE) >= count_items(batch) then
    call('HDEL', key('batch', batch.id), 'canceling')
  end
end

local function delete_items(batch)
  local found = items(batch, -ITEMS_AT_ONCE, -1)
  for index = #found, 1, -1 do
    forget(found[index])
  end
  if count_items(batch) == 0 then
    remove_record('batch', batch)
    throw_away(batch.home)
  end
end

local function retry_items(batch)
  local ids = {}
  for _, job in ipairs(items(batch, batch.retrying, batch.retrying + ITEMS_AT_ONCE - 1)) do
    if job.status == 'failed' or job.status == 'canceled' then
      retry(job, batch.retry_timeout)
      ids[#ids + 1] = job.id
    end
  end
  join(batch.owner .. ':batch', ids, tonumber(batch.retrying))
  if call('HINCRBY', key('batch', batch.id), 'retrying', ITEMS_AT_ONCE) >= count_items(batch) then
    call('HDEL', key('batch', batch.id), 'retrying', 'retry_timeout')
  end
end

-- Returns true while there is more to do.
function op.work_on_batch(a)
  local batch = read(key('batch', a.id)) or {}
  local work = (batch.id and call('EXISTS', key('staged', a.id)) == 1 and open_items)
    or (batch.hidden and delete_items)
    or (batch.canceling and cancel_items)
    or (batch.retrying and retry_items)
  if not work then
    call('ZREM', key('unfinished_batches'), a.id)
    return false
  end
  work(batch)
  call('ZADD', key('unfinished_batches'), now, a.id)
  order_tickets()
  return true
end

function op.neglected_batches(a)
  return call('ZRANGE', key('unfinished_batches'), '-inf', now - a.milliseconds, 'BYSCORE', 'LIMIT', 0, 100)
end

-- Queues a single job, or holds it back while its refits are still to be done.
local function join_or_await(job)
  local batch = job.refits and read(key('batch', job.refits))
  if batch then
    call('HSET', key('batch', batch.id), 'awaited_by', job.id)
  end
  if batch and not batch.hidden and (batch.retrying or not batch.ended) then
    call('HSET', key('job', job.id), 'is_held', 1)
  else
    join(job.lane, { job.id }, job.batch and 0)
  end
end

function delete_batch(batch)
  release(batch.awaited_by)
  call('ZREM', key('index', batch.owner, 'batches'), batch.id)
  for _, label in ipairs(cjson.decode(batch.labels or '[]')) do
    call('ZREM', key('batch_index', batch.owner, label), batch.id)
  end
  reopen_record('batch', batch.id, batch.owner)
  call('HDEL', key('batch', batch.id), 'webhook', 'idempotency')
  if batch.idempotency then
    call('DEL', batch.idempotency)
  end
  note_work(batch, { hidden = 1 })
end
