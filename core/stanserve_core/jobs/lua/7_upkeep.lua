-- What janitors, webhooks and monitoring ask for.

-- A build is seen only as its model's status, so its own record need not last.
local BUILD_RECORD_MS = 3600 * 1000
-- Calls of a webhook are given up long before this, unless no API makes any.
local LONGEST_OWED_MS = 7 * 86400 * 1000
-- Each kind of record that can expire, or be deleted by label or age, and what deletes one.
local DELETE = { job = delete_job, batch = delete_batch, dataset = delete_dataset }

local function owes_webhook(name, record)
  return call('ZSCORE', key('webhooks', record.owner), name) and now < record.ended + LONGEST_OWED_MS
end

-- A batch of refits goes with the job that it is for.
local function is_awaited(record)
  return record.awaited_by and call('EXISTS', key('job', record.awaited_by)) == 1
end

function op.expire(a)
  local function before(index, time)
    local names = time and call('ZRANGE', key(index), '-inf', time, 'BYSCORE', 'LIMIT', 0, 100) or {}
    return #names > 0 and names
  end
  local due = before('ended_builds', now - BUILD_RECORD_MS)
    or before('expiring', now)
    or before('ended', a.retention and now - a.retention)
    or {}
  for _, name in ipairs(due) do
    local record = read(key(name))
    stop_retention(name)
    if record and owes_webhook(name, record) then
      call('ZADD', key('expiring'), record.ended + LONGEST_OWED_MS, name)
    elseif record and not is_awaited(record) then
      DELETE[name:match('^%a+')](record)
    end
  end
  return #due
end

-- Of some records, returns the ids of those that are deleted, and how many are still in use.
function op.delete_ended(a)
  local deleted, kept = {}, 0
  for _, id in ipairs(a.ids) do
    local record = owned(a.kind, { id = id, owners = a.owners })
    if record and now - (record.ended or record.created) >= a.older_than then
      if not record.ended or record.retrying or owes_webhook(a.kind .. ':' .. id, record) or is_awaited(record) then
        kept = kept + 1
      else
        deleted[#deleted + 1] = id
        if not a.dry_run then
          DELETE[a.kind](record)
        end
      end
    end
  end
  return { deleted = deleted, kept = kept }
end

local function may_be_emptied(prefix)
  local score = call('ZSCORE', key('trash'), prefix)
  if not score or tonumber(score) > now then
    return false
  elseif call('HEXISTS', key('pins'), (prefix:gsub('/$', ''))) == 1 then
    call('ZADD', key('trash'), now + 2000, prefix)
    return false
  end
  return true
end

-- Returns those of some prefixes, or of all, that may be emptied now. None may while a backup is being made.
function op.due_trash(a)
  local due = {}
  if call('EXISTS', key('backing_up')) == 0 then
    for _, prefix in ipairs(a.prefixes or call('ZRANGE', key('trash'), '-inf', now, 'BYSCORE', 'LIMIT', 0, 100)) do
      due[#due + 1] = may_be_emptied(prefix) and prefix or nil
    end
  end
  return due
end

function op.settle_trash(a)
  if a.again_in then
    call('ZADD', key('trash'), 'XX', now + a.again_in, a.prefix)
  else
    call('ZREM', key('trash'), a.prefix)
  end
end

-- Returns the identity that the store must have. Until the store is known to bear it, a few homes come with it.
function op.store_identity(a)
  if call('EXISTS', key('store')) == 0 then
    write(key('store'), { id = a.id })
  end
  local store = read(key('store'))
  if a.is_borne and store.id == a.id and not store.is_borne then
    store.is_borne = 1
    write(key('store'), store)
  end
  store.homes = {}
  for _, owner in ipairs(store.is_borne and {} or all_owners()) do
    for _, id in ipairs(#store.homes < 20 and call('ZRANGE', key('index', owner, 'jobs'), -3, -1) or {}) do
      table.insert(store.homes, (call('HGET', key('job', id), 'home')))
    end
  end
  return store
end

-- Leases the deliveries that are due: for each owner, as many as bring those in flight up to `a.most`.
function op.take_webhooks(a)
  local taken = {}
  for _, owner in ipairs(all_owners()) do
    local count = a.most - (a.in_flight[owner] or 0)
    for _, name in ipairs(call('ZRANGE', key('webhooks', owner), '-inf', now, 'BYSCORE', 'LIMIT', 0, count)) do
      call('ZADD', key('webhooks', owner), now + a.lease, name)
      taken[#taken + 1] = { name = name, fields = read(key(name)) }
    end
  end
  return taken
end

function op.settle_webhook(a)
  if call('HGET', key(a.name), 'ended') == a.ended then
    call('HSET', key(a.name), 'delivery', a.delivery)
    if a.again_in then
      call('ZADD', key('webhooks', a.owner), now + a.again_in, a.name)
    else
      call('ZREM', key('webhooks', a.owner), a.name)
      call('HINCRBY', key('metrics'), 'webhooks:' .. cjson.decode(a.delivery).status, 1)
      stop_retention(a.name)
      start_retention(a.name)
    end
  end
end

function op.webhook_secret(a)
  call('HSETNX', key('webhook_secrets'), a.account, a.new)
  return call('HGET', key('webhook_secrets'), a.account)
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
  found.webhooks_owed = 0
  for _, owner in ipairs(all_owners()) do
    found.webhooks_owed = found.webhooks_owed + call('ZCARD', key('webhooks', owner))
  end
  found.oldest_wait = (now - (call('ZRANGE', key('waiting'), 0, 0, 'WITHSCORES')[2] or now)) / 1000
  return found
end

local result = op[ARGV[1]](cjson.decode(ARGV[2]))
return result and cjson.encode(result)
